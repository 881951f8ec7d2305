"""Train by EM and by gradients, alone or as one of the processes of torchrun, and save the parameters."""

import gc
import sys

import numpy as np
import torch
from nn.circuit_cases import mixed, some_rows

import sumprod as sp


def train(rank=0, size=1):
    circuit = mixed(0)
    rows, results = some_rows(circuit, 202, spliced=False), {}
    for batch_size in (None, 50):
        options = {"epochs": 3, "batch_size": batch_size, "min_std": 0.01, "weights": np.linspace(0, 3, len(rows))}
        results[f"em {batch_size}"] = sp.learn.em(circuit, rows, distributed=size > 1, **options).parameters
    module = sp.nn.CircuitModule(circuit, dtype=torch.float64)
    model = torch.nn.parallel.DistributedDataParallel(module) if size > 1 else module
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        own = module.encode(rows)[rank::size]
        (-model(own) - model(own, given="r")).mean().backward()
        optimizer.step()
    return {**results, "gradient": module.to_circuit().parameters}


def refusal(**options):
    try:
        sp.learn.em(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)), distributed=True, **options)
    except sp.InputError as error:
        return str(error)
    return "none"


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    refusals = {"rows": refusal(rows=[[rank]]), "seed": refusal(rows=[[0], [1]] * 9, batch_size=4, seed=rank)}
    np.savez(f"{sys.argv[1]}/{rank}.npz", **train(rank, 2), **refusals)
    gc.collect()  # while a wrapped module holds the group, its threads outlive Python and can abort the exit
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
