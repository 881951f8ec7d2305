"""Tree and cutset networks, against enumeration and against spanning trees that are found by brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
from oracles import all_rows, shared
from scipy.stats import chi2_contingency

import sumprod as sp
from sumprod.learn.cutset import describe, growing, pruning
from sumprod.learn.cutset.assembly import assemble
from sumprod.learn.job import Reading, read_training
from sumprod.learn.ranges import Ranges

METHODS = ["independent", "chow-liu", "cutset", "random-cutset", "cutset-ensemble"]


def switched(count, seed=0):
    """Return rows in which c copies a or b, and d the other, as the switch says. No one tree describes them."""
    rng = np.random.default_rng(seed)
    switch, a, b = rng.random(count) < 0.4, rng.integers(3, size=count), rng.integers(3, size=count)

    def noisy(source):
        return np.where(rng.random(count) < 0.85, source, rng.integers(3, size=count))

    a = np.where(switch & (rng.random(count) < 0.5), 0, a)
    columns = {"a": a, "b": b, "c": noisy(np.where(switch, a, b)), "d": noisy(np.where(switch, b, a))}
    return pd.DataFrame({"switch": np.where(switch, "on", "off"), **columns})


def mixed(count, seed=0):
    rng = np.random.default_rng(seed)
    table = switched(count, seed)
    table["size"] = rng.normal(3 * table.a, 1)
    table["visits"] = rng.poisson(1 + 9 * table.b)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(50, size=count) + 50 * table.c, "D")
    return table.assign(same="x").mask(rng.random((count, 9)) < 0.1)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_mixed_columns_with_gaps(method):
    model, test = sp.fit(mixed(600), method=method, effort="fast"), mixed(300, 1)
    assert model.log_partition == pytest.approx(0)
    baseline = sp.learn.learnspn(mixed(600), min_rows=1e9).log_prob(test).mean()
    assert model.log_prob(test).mean() > baseline + (-0.2 if method == "independent" else 1)
    assert method == "cutset-ensemble" or model.properties["deterministic"]
    assert sum(own.probability for own in sp.bayesnet.context_networks(model)) == pytest.approx(1)


@pytest.mark.parametrize("states", [2, 3])
def test_the_tree_is_the_best_of_all_spanning_trees(states):
    rng = np.random.default_rng(states)
    rows = rng.integers(states, size=(400, 5))
    for column in range(1, 5):
        rows[:, column] = np.where(rng.random(400) < 0.5, rows[:, rng.integers(column)], rows[:, column])
    pairs = list(itertools.combinations(range(5), 2))
    tables = {(a, b): pd.crosstab(rows[:, a], rows[:, b]) for a, b in pairs}
    gains = {pair: chi2_contingency(table, False, "log-likelihood")[0] / 2 for pair, table in tables.items()}
    spanning = (arcs for arcs in itertools.combinations(pairs, 4) if rank(arcs) == 4)
    alone = sum(counts @ np.log(counts / 400) for counts in map(np.bincount, rows.T))
    best = alone + max(sum(map(gains.get, arcs)) for arcs in spanning)
    assert sp.fit(rows, method="chow-liu", pseudocount=0).log_prob(rows).sum() == pytest.approx(best)


def rank(arcs):
    return np.linalg.matrix_rank([np.eye(5)[a] - np.eye(5)[b] for a, b in arcs])


def test_pairs_without_information_keep_their_variables():
    rows = np.array(list(itertools.product([0, 1], repeat=3)))
    for method in ("independent", "chow-liu", "cutset"):
        np.testing.assert_allclose(np.exp(sp.fit(rows, method=method, pseudocount=1).log_prob(rows)), 1 / 8)


def test_a_constant_column_and_no_smoothing():
    model = sp.fit([["a", 7], ["a", 7], ["b", 7]], method="cutset", kinds={1: "discrete"}, pseudocount=0)
    assert (model.prob({"1": 7}), model.prob({"0": "a"})) == pytest.approx((1, 2 / 3))


def test_a_switch_is_learned_and_noise_is_pruned():
    train, test = switched(3000), switched(3000, 1)
    tree, network = (sp.fit(train, method=method).log_prob(test).mean() for method in ("chow-liu", "cutset"))
    assert network > tree + 0.3
    noise = np.random.default_rng(0).integers(2, size=(2000, 8))
    assert sp.fit(noise, method="cutset").notes["settings"]["leaves"] <= 4
    assert sp.fit(noise, method="cutset", prune=False).notes["settings"]["leaves"] > 10


def test_the_most_probable_row_is_that_of_brute_force():
    model = sp.fit(switched(500), method="random-cutset", prune=False, max_leaves=9)
    logs = model.log_prob(all_rows(model.variables))
    assert np.exp(logs).sum() == pytest.approx(1)
    assert model.most_probable().log_prob == pytest.approx(logs.max())


@pytest.mark.parametrize("method", METHODS)
def test_the_networks_of_the_contexts_add_up_to_the_model(method, tmp_path):
    options = {"members": 3} if method == "cutset-ensemble" else {}
    sp.fit(switched(400), method=method, **options).save(tmp_path / "model.spc")
    model = sp.load(tmp_path / "model.spc")
    rows = pd.DataFrame(all_rows(model.variables), columns=model.schema.names)
    total = np.zeros(len(rows))
    for _, conditions, probability, network in sp.bayesnet.context_networks(model):
        assert not network.causal
        applies = (rows[list(conditions)] == pd.Series(conditions, dtype=object)).all(axis=1)
        total += applies * probability * np.exp(network.compile().log_prob(rows[network.schema.names]))
    np.testing.assert_allclose(total, np.exp(model.log_prob(rows)))


def test_the_text_shows_splits_ranges_and_tables_after_loading(tmp_path):
    model = sp.fit(mixed(2000), method="cutset", ranges=3)
    model.save(tmp_path / "model.spc")
    text = describe(sp.load(tmp_path / "model.spc"), None)
    assert text == describe(model, None)
    assert str(sp.load(tmp_path / "model.spc")) == describe(model)
    assert text.startswith("if ") and " given " in text and "< 2024-" in text
    assert describe(model, 3).splitlines() == [*text.splitlines()[:3], "..."]


def test_em_with_a_pseudocount_keeps_a_network_deterministic_and_readable():
    model = sp.fit(mixed(600), method="cutset", ranges=3)
    refitted = sp.learn.em(model, mixed(300, 1), epochs=2, pseudocount=1)
    assert np.array_equal(refitted.parameters == 0, model.parameters == 0)
    assert refitted.properties["deterministic"]
    assert len(describe(refitted, None).splitlines()) == len(describe(model, None).splitlines())


def test_the_label_of_a_range_gives_its_probability():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"dose": np.where(rng.random(900) < 0.4, 0, rng.gamma(3, size=900)), "n": rng.poisson(30, 900)}
    )
    model = sp.fit(table, method="chow-liu", ranges=2)
    (context,) = sp.bayesnet.context_networks(model)
    for name, marginal in context.network.compile().marginals().items():
        operator, cut = marginal.index[0].split()
        below = sp.Interval(high=float(cut), include_high=operator == "<=")
        assert model.prob({name: below}) == pytest.approx(marginal.iloc[0], abs=1e-3)


def test_other_circuits_are_not_misread():
    with pytest.raises(sp.StructureError, match="not a tree network"):
        describe(sp.learn.learnspn(mixed(300)))


def test_held_out_rows_with_gaps_are_scored_as_the_circuit_scores_them():
    table = mixed(300)[["switch", "a", "b", "c", "d", "same"]]
    data = read_training(table, Reading())[0]
    root = growing.grow(growing.Context.root(data), growing.at_random(0), 10, 5)
    logs = pruning.log_likelihoods(root, data, np.array([0.5, 4]))
    for column, pseudocount in enumerate([0.5, 4]):
        model = assemble(Ranges.of(data), [root], lambda tree, added=pseudocount: tree.tables(added))
        np.testing.assert_allclose(logs[:, column], model.log_prob(table))


def test_gaps_that_depend_on_another_column_do_not_bias_the_tables():
    rng = np.random.default_rng(0)
    second = rng.random(4000) < 0.5
    first = np.where(rng.random(4000) < 0.9, second, ~second).astype(float)
    first[second & (rng.random(4000) < 0.8)] = np.nan
    model = sp.fit({"first": first, "second": second}, method="chow-liu")
    assert model.prob({"first": 1}) == pytest.approx(0.5, abs=0.03)


def test_weights_are_repeats():
    table = switched(900)
    counted = table.value_counts().reset_index()
    options = {"method": "cutset", "prune": False, "max_leaves": 4, "pseudocount": 1}
    weighted = sp.fit(counted.drop(columns="count"), weights=counted["count"], **options)
    np.testing.assert_allclose(weighted.log_prob(table), sp.fit(table, **options).log_prob(table))


def test_many_states_are_linked_but_never_split_on():
    rng = np.random.default_rng(0)
    town = rng.integers(60, size=5000)
    table = pd.DataFrame({"town": [f"t{own:02}" for own in town], "north": town < 30, "coin": rng.random(5000) < 0.5})
    model = sp.fit(table, method="cutset")
    assert model.prob({"north": True}, given={"town": "t05"}) > 0.95
    assert all("town" not in own.conditions for own in sp.bayesnet.context_networks(model))


def test_a_seed_gives_one_ensemble_on_any_number_of_threads():
    threads, first = sp.get_threads(), sp.fit(switched(300), method="cutset-ensemble")
    try:
        sp.set_threads(1)
        np.testing.assert_array_equal(sp.fit(switched(300), method="cutset-ensemble").parameters, first.parameters)
    finally:
        sp.set_threads(threads)
    assert len(first.graph.children(first.graph.root)) == 40


@pytest.mark.parametrize("method", METHODS)
def test_one_row_or_one_column(method):
    assert np.isfinite(sp.fit([[1.5, 0, 1]], method=method).log_prob([[1.5, 0, 1]])).all()
    assert sp.fit({"x": [0, 1, 1, 1] * 20}, method=method).prob({"x": 1}) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"min_row": 5}, "Did you mean 'min_rows'"), ({"ranges": 1}, "from 2 up"), ({"pseudocount": -1}, "from 0 up")],
)
def test_bad_options(options, message):
    with pytest.raises(sp.InputError, match=message):
        sp.fit(switched(50), method="cutset", **options)


def test_nltcs_reaches_the_published_figure():
    train, valid, test = (
        np.loadtxt(shared(f"debd/nltcs.{s}.data.gz"), delimiter=",") for s in ("train", "valid", "test")
    )
    assert sp.fit(train, method="cutset", validation=valid).log_prob(test).mean() > -6.06 * 1.01


def test_a_tree_network_as_a_leaf_built_by_hand():
    a, b, c = sp.Binary("a"), sp.Discrete("b", 3), sp.Binary("c")
    tables = {"a": [[0.1, 0.9], [0.6, 0.4], [1, 0]], "b": [0.2, 0.3, 0.5], "c": [[0.7, 0.3], [0.2, 0.8]]}
    tree = sp.TreeNetwork([a, b, c], {"c": "a", a: b}, tables)
    flat = sp.Bernoulli(a, 0.5) * sp.Categorical(b, [1 / 3] * 3) * sp.Bernoulli(c, 0.5)
    model = sp.Circuit(0.6 * tree + 0.4 * flat, [a, b, c])
    joint = 0.6 * np.einsum("ba,b,ac->abc", *tables.values()) + 0.4 / 12
    np.testing.assert_allclose(np.exp(model.log_prob(all_rows(model.variables))), joint.ravel())
    with pytest.raises(sp.InputError, match="cycle"):
        sp.TreeNetwork([a, c], {"a": "c", "c": "a"}, {})
    with pytest.raises(sp.InputError, match=r"c needs a table of shape \(2, 2\)"):
        sp.TreeNetwork([a, c], {"c": "a"}, {"a": [0.5, 0.5], "c": [0.5, 0.5]})


def test_trees_as_the_leaves_of_learnspn():
    train, test = mixed(1500), mixed(500, 1)
    products, trees = (sp.learn.learnspn(train, min_rows=600, leaves=leaves) for leaves in ("product", "tree"))
    assert trees.log_partition == pytest.approx(0)
    assert trees.log_prob(test).mean() > products.log_prob(test).mean() + 0.5
    one_tree = sp.learn.learnspn(switched(300), min_rows=1e9, leaves="tree", pseudocount=1)
    same = sp.fit(switched(300), method="chow-liu", pseudocount=1)
    np.testing.assert_allclose(one_tree.log_prob(switched(50, 1)), same.log_prob(switched(50, 1)))
    assert np.isfinite(sp.fit(mixed(200), leaves="tree").log_prob(test)).all()


def test_a_printed_cut_parts_the_rows_as_the_model_does():
    level = np.arange(100_000, 100_090) / 100
    model = sp.fit({"level": level, "high": level >= 1000.45}, method="chow-liu", ranges=2, bins=2, pseudocount=0)
    assert "< 1000.45:" in str(model)
