"""Tiny parts, so that a few thousand rows count as a long table."""

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.learn import fitting_in_parts
from sumprod.learn.parameters import em_in_parts
from sumprod.tables.stream import files


@pytest.fixture(autouse=True)
def tiny_parts(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(files, "BATCH_CELLS", 2000)
    monkeypatch.setattr(em_in_parts, "_PILE_CELLS", 4000)
    monkeypatch.setattr(fitting_in_parts, "SAMPLE_ROWS", 400)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model():
    pet, kg, visits = sp.Discrete("pet", ["cat", "dog", "NA"]), sp.Real("kg"), sp.Count("visits")
    small = sp.Categorical(pet, [0.7, 0.2, 0.1]) * sp.Normal(kg, 5, 2) * sp.Poisson(visits, 1.0)
    large = sp.Categorical(pet, [0.1, 0.8, 0.1]) * sp.Normal(kg, 20, 5) * sp.Poisson(visits, 3.0)
    return sp.Circuit(0.6 * small + 0.4 * large, [pet, kg, visits])


@pytest.fixture(scope="session")
def rows(model):
    """Sorted rows with gaps, so that no part is like the whole."""
    table = model.sample(2500, seed=0).round(2).sort_values("kg", ignore_index=True)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    return table.assign(weight=pd.Series(np.arange(len(table)) % 4 / 2))
