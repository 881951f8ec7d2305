"""Every query on random discrete circuits, against enumeration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import all_rows, assert_fits, random_discrete_case

import sumprod as sp
from sumprod.engine import reference

cases = given(st.integers(0, 10**6))
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def random_conditions(rng, variables):
    """Return conditions of every kind, and the weight that they give to each joint state."""
    conditions, weights = {}, np.ones([len(variable.states) for variable in variables])
    for axis, variable in enumerate(variables):
        states, kind = list(variable.states), rng.integers(10)
        one = states[rng.integers(len(states))]
        if kind == 0:
            condition, own = one, [state == one for state in states]
        elif kind == 1:
            condition = {state for state in states if state == one or rng.random() < 0.6}
            own = [state in condition for state in states]
        elif kind == 2:
            own = rng.random(len(states)) * 3
            condition = sp.Soft(dict(zip(states, own, strict=True)))
        elif kind == 3 and len(states) > 1:
            condition, own = sp.Not(one), [state != one for state in states]
        elif kind == 4 and variable.numbers is not None:
            condition, own = sp.Interval(low=one - 3, high=one), [one - 3 <= state <= one for state in states]
        else:
            continue
        conditions[variable.name] = condition
        weights = weights * np.reshape(own, [-1 if other == axis else 1 for other in range(len(variables))])
    return conditions, weights


def conditioned_case(seed):
    circuit, joint = random_discrete_case(seed)
    rng = np.random.default_rng(seed)
    while True:
        conditions, weights = random_conditions(rng, circuit.variables)
        if (joint * weights).any():
            return circuit, conditions, joint * weights / (joint * weights).sum()


def marginal(table, axis):
    return table.sum(axis=tuple(other for other in range(table.ndim) if other != axis))


def rows_with_gaps(circuit, joint, seed, count=70):
    """Return possible rows with missing cells, and the posterior joint table of each."""
    rng = np.random.default_rng(seed)
    states = np.array(np.unravel_index(rng.choice(joint.size, count, p=joint.ravel()), joint.shape)).T
    hidden = rng.random(states.shape) < 0.5
    tables = np.zeros((count, *joint.shape))
    for table, row, gaps in zip(tables, states, hidden, strict=True):
        index = tuple(slice(None) if gap else state for state, gap in zip(row, gaps, strict=True))
        table[index] = joint[index]
    return circuit.schema.to_frame(np.where(hidden, np.nan, states).T), tables


@seeded
@cases
def test_likelihood_of_every_state(seed):
    circuit, joint = random_discrete_case(seed)
    logs = circuit.log_prob(all_rows(circuit.variables))
    assert_allclose(np.exp(logs), joint.ravel(), rtol=1e-9)
    assert np.array_equal(logs == -np.inf, joint.ravel() == 0)
    cells = np.indices(joint.shape).reshape(joint.ndim, -1).astype(float)
    assert_allclose(np.exp(reference.log_prob(circuit.graph, circuit.parameters, cells)), joint.ravel(), rtol=1e-9)


@seeded
@cases
def test_conditional_probability(seed):
    circuit, conditions, posterior = conditioned_case(seed)
    event, weights = random_conditions(np.random.default_rng(seed + 1), circuit.variables)
    assert_allclose(circuit.prob(event, given=conditions), (posterior * weights).sum(), rtol=1e-9)
    assert_allclose(np.exp(circuit.log_prob(all_rows(circuit.variables), conditions)), posterior.ravel(), rtol=1e-9)
    assert circuit.prob({}) == 1


@seeded
@cases
def test_marginals_and_moments(seed):
    circuit, conditions, posterior = conditioned_case(seed)
    marginals = circuit.marginals(conditions)
    for axis, variable in enumerate(circuit.variables):
        assert list(marginals[variable.name].index) == list(variable.states)
        assert_allclose(marginals[variable.name], marginal(posterior, axis), rtol=1e-9)
    b, d = np.array([5, -1, 2.5]), np.arange(13)
    pair = posterior.sum(axis=(0, 2, 4))
    b_mean, d_mean = pair.sum(1) @ b, pair.sum(0) @ d
    assert_allclose(circuit.expectation("b", conditions), b_mean, atol=1e-9)
    assert_allclose(circuit.variance("d", conditions), pair.sum(0) @ (d - d_mean) ** 2, atol=1e-9)
    assert_allclose(circuit.covariance("b", "d", conditions), (b - b_mean) @ pair @ (d - d_mean), atol=1e-9)
    assert_allclose(circuit.cdf("b", [-2, 2.5, 3], conditions), (b <= [[-2], [2.5], [3]]) @ pair.sum(1), atol=1e-9)
    levels = [0.013, 0.41, 0.97]
    assert list(circuit.quantile("d", levels, conditions)) == list(np.searchsorted(np.cumsum(pair.sum(0)), levels))


@seeded
@cases
def test_rows_with_missing_cells(seed):
    circuit, joint = random_discrete_case(seed)
    rows, tables = rows_with_gaps(circuit, joint, seed)
    masses = tables.reshape(len(rows), -1).sum(axis=1)
    assert_allclose(np.exp(circuit.log_prob(rows)), masses, rtol=1e-9)
    assert_allclose(np.exp(circuit.log_prob(rows[:1])), masses[:1], rtol=1e-9)
    assert_allclose(
        circuit.log_prob(rows, given=["a", "c"]), np.log(masses) - circuit.log_prob(rows[["a", "c"]]), atol=1e-9
    )
    posteriors, imputed = circuit.posteriors(rows), circuit.impute(rows)
    for axis, variable in enumerate(circuit.variables):
        expected = np.array([marginal(table, axis) for table in tables]) / masses[:, None]
        assert_allclose(posteriors[variable.name], expected, rtol=1e-9)
        loss = -expected if variable.numbers is None else abs(variable.numbers - (expected @ variable.numbers)[:, None])
        chosen = [variable.states.index(state) for state in imputed[variable.name]]
        assert_allclose(loss[np.arange(len(rows)), chosen], loss.min(axis=1), atol=1e-9)


def counts_of(circuit, frame):
    counts = np.zeros([len(variable.states) for variable in circuit.variables])
    np.add.at(counts, tuple(pd.Index(v.states).get_indexer(frame[v.name]) for v in circuit.variables), 1)
    return counts


@pytest.mark.parametrize("seed", range(12))
def test_samples_follow_the_posterior(seed):
    circuit, conditions, posterior = conditioned_case(seed)
    assert_fits(counts_of(circuit, circuit.sample(20_000, conditions, seed=seed)), posterior)


@pytest.mark.parametrize("seed", range(4))
def test_imputed_draws_follow_each_rows_posterior(seed):
    circuit, joint = random_discrete_case(seed)
    rows, tables = rows_with_gaps(circuit, joint, seed, count=3)
    drawn = pd.concat(circuit.impute(rows.loc[np.tile(range(3), 2000)], draws=3, seed=seed))
    for row, table in enumerate(tables):
        assert_fits(counts_of(circuit, drawn.loc[row]), table / table.sum())
