"""The same answers under threads, forks, pickling, other processors and a read-only install."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_engine import vector_circuit

import sumprod as sp


def answers(circuit):
    rows = circuit.sample(20_000, seed=1)
    gaps = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    parts = [rows, circuit.log_prob(gaps), circuit.impute(gaps), circuit.impute(gaps, 1, seed=2)[0]]
    return np.concatenate([np.ravel(part) for part in (*parts, sp.learn.em(circuit, gaps, 1).parameters)])


@pytest.fixture(scope="module")
def case():
    circuit = vector_circuit(2, [3, 0, 20, 4, 9, 30])
    return circuit, answers(circuit)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_nothing(case, threads):
    usual = sp.get_threads()
    sp.set_threads(threads)
    try:
        assert_array_equal(answers(case[0]), case[1])
    finally:
        sp.set_threads(usual)


def test_concurrent_calls_on_an_unpickled_copy(case):
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(answers, [pickle.loads(pickle.dumps(case[0]))] * 3):
            assert_array_equal(result, case[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_working_threads(case):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(answers, [case[0]]).get(60), case[1])


def test_memory_beyond_the_result_does_not_grow_with_the_rows():
    circuit = sp.Circuit(sp.Product([sp.Bernoulli(sp.Binary(str(i)), 0.3) for i in range(40)]))
    rows, usual = np.zeros((2_000_000, 40), np.uint8), sp.get_threads()
    circuit.log_prob(rows[:100])
    sp.set_threads(2)
    tracemalloc.start()
    result = circuit.log_prob(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sp.set_threads(usual)
    assert peak - result.nbytes < 30e6  # the rows take 640 MB as cells


def test_an_install_with_nowhere_to_cache(tmp_path):
    package = shutil.copytree(
        Path(sp.__file__).parent, tmp_path / "sumprod", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()  # a file in its place stops even root from writing there
    blocked = str(package / "__pycache__")
    environment = {
        **os.environ,
        "PYTHONPATH": str(tmp_path),
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "NUMBA_CACHE_DIR": "",
    }
    program = "import sumprod as sp; print(sp.__file__, sp.Circuit(sp.Bernoulli(sp.Binary('x'), 0.25)).prob({'x': 1}))"
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == [str(package / "__init__.py"), "0.25"]
    assert result.stderr.count("compiling") == 1


def test_kernels_for_narrow_vectors():
    """A generic processor has no AVX-512, so this compiles the paths that AVX2 and Arm take."""
    tests = Path(__file__).with_name("test_engine.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, "-k", "derivatives and 100"]
    result = subprocess.run(command, env={**os.environ, "NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
