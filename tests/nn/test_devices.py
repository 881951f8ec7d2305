"""EM and batch queries on a device, with the CPU standing in for one, and training in two processes."""

import copy
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from nn import two_processes
from nn.circuit_cases import CASES, exact_logs, some_rows

import sumprod as sp
from sumprod.learn.parameters.m_step import BinPrior, Trainer
from sumprod.learn.training import Sample
from sumprod.nn.devices import em
from sumprod.nn.devices import queries as device

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"  # not "cpu", which names the engine
TOLERANCE = 1e-3 if DEVICE == "cuda" else 1e-9


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"constants"}))
def test_mini_batch_em_in_chunks_matches_the_engine(name, monkeypatch):
    monkeypatch.setattr(em, "chunk_rows", lambda *_: 16)
    circuit = CASES[name]()
    rows, weights = some_rows(circuit, spliced=False), np.linspace(1e-3, 1e3, 40)
    arguments = circuit, Sample.of(rows, circuit.schema, weights), 50.0, np.full(6, 0.01), BinPrior(circuit)
    run, trainer = em.learner(*arguments, DEVICE), Trainer(circuit, arguments[3])
    for batch in np.split(np.random.default_rng(0).permutation(40), [35]):
        logs = trainer.count(*arguments[1].take(batch))
        trainer.update(50 * weights[batch].sum() / weights.sum(), 0.3, arguments[4])
        assert run.step(batch, 0.3) == pytest.approx(logs @ weights[batch] / weights.sum(), TOLERANCE)
    np.testing.assert_allclose(run.model().parameters, trainer.circuit().parameters, TOLERANCE, TOLERANCE / 100)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("name", CASES)
def test_a_module_gives_the_same_answers_on_a_gpu(name):
    circuit = CASES[name]()
    module = sp.nn.CircuitModule(circuit, input_dropout=0.1, sum_dropout=0.1, dtype=torch.float64).eval()
    twin, rows = copy.deepcopy(module).cuda(), module.encode(some_rows(circuit, spliced=False))
    raw = module.raw.detach() + torch.randn(40, len(module.raw), generator=torch.manual_seed(0)) / 3
    torch.testing.assert_close(twin(rows, raw=raw.cuda()).cpu(), module(rows, raw=raw))
    torch.testing.assert_close(twin.max_product(rows, raw=raw.cuda()).cpu(), module.max_product(rows, raw=raw))
    drawn = twin.float().sample(rows, seed=0)
    assert not drawn.isnan().any()
    assert twin(drawn).isfinite().all()
    twin.train()(rows.cuda()).sum().backward()
    assert twin.raw.grad.isfinite().all()
    if name != "constants":
        for each in (module, twin):
            each.em(rows, epochs=1)
        torch.testing.assert_close(twin.eval()(rows).cpu().double(), module(rows), rtol=1e-3, atol=1e-3)


def test_em_refuses_an_impossible_row():
    circuit = sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 1.0))
    with pytest.raises(sp.ImpossibleEvidenceError, match="position 1"):
        sp.learn.em(circuit, [[1], [0]], device=DEVICE)


@pytest.mark.parametrize("name", CASES)
def test_batch_queries_match_the_engine(name, monkeypatch):
    monkeypatch.setattr(device, "chunk_rows", lambda *_: 16)
    circuit = CASES[name]()
    table = some_rows(circuit, spliced=False)
    np.testing.assert_allclose(circuit.log_prob(table, device=DEVICE), exact_logs(circuit, table), 1e-9, 1e-12)
    given = circuit.variables[:1]
    np.testing.assert_allclose(circuit.log_prob(table, given, device=DEVICE), circuit.log_prob(table, given), atol=1e-9)
    for name, found in circuit.posteriors(table, device=DEVICE).items():
        pd.testing.assert_frame_equal(found, circuit.posteriors(table)[name], atol=1e-12)


def test_em_with_validation_gives_the_same_circuit():
    circuit = CASES["cp"]()
    rows, options = some_rows(circuit, 300), {"epochs": 3, "batch_size": 100, "validation": 0.2}
    found, expected = (sp.learn.em(circuit, rows, device=name, **options).parameters for name in (DEVICE, "cpu"))
    np.testing.assert_allclose(found, expected, TOLERANCE, TOLERANCE / 100)


@pytest.mark.parametrize("numeric", [False, True])
def test_fit_gives_the_same_model(numeric):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)) + rng.normal(size=(600, 1)), columns=list("abc"))
    table = table if numeric else table > 0
    found, expected = (sp.fit(table, method="hclt", epochs=3, device=name) for name in (DEVICE, "cpu"))
    np.testing.assert_allclose(found.log_prob(table, device=DEVICE), expected.log_prob(table), 1e-4)


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "is not available"), ("gpu", "is not an option")])
def test_a_device_that_is_not_there_is_refused(name, message):
    circuit = CASES["one leaf"]()
    for call in (circuit.log_prob, circuit.posteriors, partial(sp.learn.em, circuit), sp.fit):
        with pytest.raises(sp.InputError, match=message):
            call([[0], [1]], device=name)


def test_distributed_em_needs_a_process_group():
    assert "torchrun" in two_processes.refusal(rows=[[0]])


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_give_the_result_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", two_processes.__file__, tmp_path]
    alone = two_processes.train()
    subprocess.run(
        command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}, check=True, timeout=300
    )
    for rank in range(2):
        found = np.load(tmp_path / f"{rank}.npz")
        for name, expected in alone.items():
            np.testing.assert_allclose(found[name], expected, 1e-9, 1e-12)
        assert "all the rows" in str(found["rows"])
        assert "same seed" in str(found["seed"])
