"""The same answers under threads, forks, pickling, other processors and a read-only install."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_engine import vector_circuit

import sumprod as sp
from sumprod import limits
from sumprod.errors import collecting_warnings, warn
from sumprod.parallel import in_order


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


def test_avx_can_be_turned_off():
    program = """
import numpy as np, sumprod as sp
circuit = sp.Circuit(sp.Categorical(sp.Discrete("x", 3), [0.2, 0.3, 0.5]))
print(*np.exp(circuit.log_prob(np.arange(99)[:, None] % 3))[-3:].round(9))
"""
    environment = {**os.environ, "NUMBA_ENABLE_AVX": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "0.2 0.3 0.5\n"


def test_collecting_warnings_takes_none_from_other_threads():
    with pytest.warns(sp.SumprodWarning, match="from elsewhere") as shown, collecting_warnings() as collected:
        other = threading.Thread(target=warn, args=["from elsewhere"])
        other.start()
        other.join()
        list(in_order(warn, ["first", "second"]))
    assert sorted(map(str, collected)) == ["first", "second"]
    assert len(shown) == 1


def test_a_warning_points_to_the_line_of_the_user():
    circuit = sp.Circuit(sp.Indicator(sp.Binary("x"), 1) * sp.Bernoulli(sp.Binary("y"), 0.5))
    with pytest.warns(sp.ImpossibleEvidenceWarning) as shown:
        circuit.posteriors(np.array([[0, np.nan]]))
    assert shown[0].filename == __file__


def test_threads_that_score_a_file_leave_the_warning_filters_alone(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x\n" + "0\n1\n" * 500)
    circuit = sp.Circuit(sp.Bernoulli(sp.Binary("x"), 0.5))
    circuit.log_prob(path)
    before = list(warnings.filters), warnings.showwarning
    with ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(lambda _: circuit.log_prob(path).sum(), range(40)))
    assert totals == pytest.approx([1000 * np.log(0.5)] * 40)
    assert (warnings.filters, warnings.showwarning) == before


def test_the_memory_of_a_container_limits_a_model(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "small").write_text("32000\n")
    monkeypatch.setattr(limits, "_CONTAINER_LIMITS", [tmp_path / name for name in ("unlimited", "absent", "small")])
    monkeypatch.setattr(limits, "_most_parameters", limits._most_parameters.__wrapped__)
    limits.require_room(1000)
    with pytest.raises(sp.LimitError, match="the limit on this machine is 1,000 parameters"):
        limits.require_room(1001)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "1600000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_cores_are_those_of_the_containers_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(sp.parallel, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert sp.parallel.core_count.__wrapped__() == cores
