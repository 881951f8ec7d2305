"""Compile for sm_90, with no GPU, every kernel that EM launches, and print each one's name and shared memory."""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import sumprod as sp
from sumprod.nn.backends.fused import launch
from sumprod.nn.backends.fused.plan import Plan
from sumprod.nn.backends.passes import Inputs
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.parameters import Parameters

compiled = set()


def compile_only(kernel, grid):
    return lambda *arguments, **options: compiled.add(kernel.warmup(*arguments, grid=grid, **options))


def step(units, rows):
    variables, cpu = [sp.Discrete(str(v), units) for v in range(3)], torch.device("cpu")
    circuit = sp.structures.einsum(variables, "poon-domingos", "cp", units, shape=(1, 3))
    folding = Folding(circuit.evaluator)
    parameters, plan = Parameters.of(folding, circuit.parameters, torch.float32, cpu), Plan(folding, cpu)
    weights, halves = parameters.weights, launch.halves_of(plan, parameters.weights)
    inputs = Inputs.of(folding, torch.zeros(3, rows).double(), parameters)
    launch.FusedPass(plan, inputs, weights, halves).down(torch.ones(rows), weights.clone(), 0, replace=True)
    for group in folding.groups:
        launch.update(group, weights, weights, halves, torch.ones(2))


if __name__ == "__main__":
    triton.JITFunction.__getitem__ = compile_only
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    sizes = list(map(int, sys.argv[1:])) or [4, 256]
    for units in sizes:
        step(units, 1)
    count = len(compiled)
    for kernel in compiled:
        print(kernel.name, kernel.metadata.shared)
    for rows in (77, 128, 300, 1024):
        step(sizes[0], rows)
    print(len(compiled) - count, "more for other batch sizes")
