"""`fit` with the deep methods, on a mixed table with gaps."""

import numpy as np
import pandas as pd
import pytest

import sumprod as sp

METHODS = ["hclt", "einsum", "rat-spn"]


def pets(count, seed):
    rng = np.random.default_rng(seed)
    is_dog = rng.random(count) < 0.4
    table = pd.DataFrame(
        {
            "pet": np.where(is_dog, "dog", "cat"),
            "kg": np.where(is_dog, 20, 4) * rng.lognormal(0, 0.15, count),
            "walks": rng.poisson(np.where(is_dog, 30, 12)),
            "born": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=count), "D"),
        }
    )
    return table.mask(rng.random(table.shape) < 0.1)


@pytest.mark.parametrize("count", [200, 1500])
@pytest.mark.parametrize("method", METHODS)
def test_a_mixed_table_is_learned(method, count):
    progress = []
    model = sp.fit(pets(count, 0), method=method, effort="fast", on_progress=progress.append)
    assert model.prob({"pet": "dog"}, given={"kg": 21.0}) > 0.9
    assert model.expectation("kg", given={"pet": "cat"}) == pytest.approx(4.05, abs=1.2)  # all pets: 10.4
    assert np.isfinite(model.log_prob(pets(500, 1))).all()
    assert progress == sorted(progress) and len(progress) > 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [[["a", 7], ["a", 7], ["b", 7]], [[1.5]]])
def test_tiny_and_constant_tables_fit(method, rows):
    assert np.isfinite(sp.fit(rows, method=method).log_prob(rows)).all()


def test_row_weights_count():
    model = sp.fit([[0, 0], [1, 1]], method="hclt", weights=[900, 100])
    assert model.prob({"0": 1, "1": 1}) == pytest.approx(0.1, abs=0.02)


def test_options_reach_the_structure_and_a_checkpoint_repeats_the_fit(tmp_path):
    options = {"method": "einsum", "regions": "chain", "units": 3, "epochs": 2, "checkpoint": tmp_path / "run"}
    first, again = (sp.fit(pets(100, 0), **options) for _ in range(2))
    assert first.graph.arrays.width.max() == 3 and np.array_equal(first.parameters, again.parameters)
    with pytest.raises(sp.InputError, match="Did you mean 'units'"):
        sp.fit(pets(100, 0), method="hclt", unit=3)


@pytest.mark.parametrize("kind", ["discrete", "integer"])
def test_a_heavy_row_keeps_its_share_in_batches(kind):
    table = pd.DataFrame({"heavy": [1] + [0] * 1000, "other": np.arange(1001) % 20})
    options = {"kinds": {"other": kind}, "weights": [1000] + [1] * 1000, "batch_size": 100, "epochs": 2}
    assert sp.fit(table, method="hclt", **options).prob({"heavy": 1}) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("tokens", [["rain", "snow", "sun"], [3, 40, 500]])
def test_the_columns_of_a_table_are_the_steps_of_a_hidden_markov_model(tokens):
    true = sp.structures.HMM([1, 0], [[0.8, 0.2], [0.1, 0.9]], [[0.9, 0.1], [0.1, 0.2], [0.0, 0.7]])
    codes, fresh = true.sample(3000, 6, seed=0), true.sample(2000, 6, seed=1)
    table = pd.DataFrame(np.array(tokens)[codes], columns=list("abcdef"))  # the first column lacks a token
    table.loc[::3, "f"] = None
    model = sp.fit(table, method="hmm", units=3)
    assert all(variable.states == tuple(tokens) for variable in model.variables)
    logs = model.log_prob(pd.DataFrame(np.array(tokens)[fresh], columns=table.columns))
    assert logs.mean() == pytest.approx(true.log_prob(fresh).mean(), abs=0.03)
    np.testing.assert_allclose(sp.structures.HMM.from_circuit(model).log_prob(fresh), logs)


def test_measurements_are_no_tokens():
    with pytest.raises(sp.InputError, match="kg has neither"):
        sp.fit(pets(100, 0), method="hmm")
