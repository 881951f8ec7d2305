"""Stated influences, judged by plain queries and by enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from oracles import all_rows

import sumprod as sp
from sumprod.cli import main
from sumprod.knowledge import check, implied, refit, stated
from sumprod.knowledge.probes import Probe

X, Y, Z = sp.Discrete("x", [5, -1, 2.5]), sp.Discrete("y", 3), sp.Binary("z")


def mixture(seed):
    rng = np.random.default_rng(seed)
    parts = [sp.Product(sp.Categorical(v, rng.dirichlet([1] * len(v.states))) for v in (X, Y, Z)) for _ in range(4)]
    return sp.Circuit(sp.Sum(parts, rng.dirichlet([3] * 4)), [X, Y, Z])


def violation(model, influence):
    """Return the largest move against a statement, from the whole joint table."""
    rows = pd.DataFrame(all_rows(model.variables), columns=model.schema.names).astype(float)
    masses, worst = np.exp(model.log_prob(rows)), 0.0
    pairs = (itertools.combinations(np.unique(rows[cause]), 2) for cause in influence.causes)
    for corners, cut in itertools.product(itertools.product(*pairs), np.unique(rows[influence.effect])):
        change = 0.0
        for sides in itertools.product((0, 1), repeat=len(corners)):
            given = (rows[list(influence.causes)] == list(map(tuple.__getitem__, corners, sides))).all(axis=1)
            above = masses[given & (rows[influence.effect] > cut)].sum() / masses[given].sum()
            change += (-1) ** sides.count(0) * above
        worst = max(worst, -influence.sign * change)
    return worst


STATEMENTS = [sp.Increases(X, Y), sp.Decreases(Y, Z), sp.Synergy(X, Z, Y), sp.Synergy(X, Y, Z, sign=-1)]


@pytest.mark.parametrize("influence", STATEMENTS, ids=repr)
@pytest.mark.parametrize("seed", range(2))
def test_checking_and_refitting_any_circuit(influence, seed):
    model = mixture(seed)
    assert check(model, influence)[0].violation == pytest.approx(violation(model, influence), abs=1e-12)
    refitted, rows = refit(model, influence), all_rows(model.variables)
    assert violation(refitted, influence) < 1e-4
    old, new = model.log_prob(rows), refitted.log_prob(rows)
    assert np.exp(old) @ (old - new) < 0.25
    assert stated(refitted) == [influence]


def test_the_gradient_matches_finite_differences():
    model = mixture(3)
    probe = Probe(model, STATEMENTS)
    value, slopes = probe.penalty(model.parameters)
    steps = np.exp(1e-7 * np.eye(len(slopes)))
    assert value > 1e-4
    np.testing.assert_allclose(
        [(probe.penalty(model.parameters * s)[0] - value) / 1e-7 for s in steps], slopes, atol=1e-5
    )


def test_a_refit_to_rows_pools_the_levels_that_disagree():
    rows = pd.DataFrame({"x": np.repeat([0, 1, 2], 100), "y": np.arange(300) % 100 < np.repeat([30, 20, 60], 100)})
    model = refit(sp.fit(rows, method="chow-liu"), sp.Increases("x", "y"), rows, pseudocount=0)
    assert [model.prob({"y": True}, given={"x": x}) for x in range(3)] == pytest.approx([0.25, 0.25, 0.6], abs=2e-3)


def test_a_model_that_agrees_is_left_alone():
    model = sp.fit({"x": [0, 0, 1, 1] * 20, "y": [0, 0, 0, 1] * 20}, method="chow-liu")
    np.testing.assert_allclose(refit(model, sp.Increases("x", "y")).parameters, model.parameters)


def test_what_cannot_hold_is_reported():
    x, y = sp.Binary("x"), sp.Binary("y")
    model = sp.Circuit(0.5 * sp.Indicator(x, 0) * sp.Indicator(y, 1) + 0.5 * sp.Indicator(x, 1) * sp.Indicator(y, 0))
    with pytest.warns(sp.SumprodWarning, match="x increases y: does not hold, by up to 1.000"):
        assert not check(refit(model, sp.Increases(x, y)))[0].holds


def test_normal_leaves_are_compared_in_ranges():
    age, ill = sp.Real("age"), sp.Binary("ill")
    parts = [sp.Normal(age, mean, 6) * sp.Bernoulli(ill, p) for mean, p in ((30, 0.3), (50, 0.2), (70, 0.6))]
    model = sp.Circuit(sp.Sum(parts, [0.3, 0.4, 0.3]))
    assert check(model, sp.Increases(age, ill))[0].violation == pytest.approx(0.1, abs=0.01)
    risks = [refit(model, sp.Increases(age, ill)).prob({ill: 1}, given={age: years}) for years in (30, 50, 70)]
    assert risks == sorted(risks)


def clinic(count, seed=0):
    rng = np.random.default_rng(seed)
    bmi, age, sport = rng.normal(28, 5, count), rng.integers(20, 80, count), rng.integers(3, size=count)
    ill = rng.logistic(size=count) < (bmi - 28) / 8 + (age - 50) / 30 - sport / 2
    return pd.DataFrame({"bmi": bmi, "age": age, "sport": sport, "ill": np.where(ill, "yes", "no")})


KNOWN = [sp.Increases("bmi", "ill"), sp.Increases("age", "ill"), sp.Decreases("sport", "ill")]


@pytest.mark.parametrize(
    "options",
    [{}, {"prune": False, "max_leaves": 12}, {"method": "chow-liu"}, {"method": "cutset-ensemble", "members": 4}],
)
def test_influences_hold_in_the_whole_model(options, tmp_path):
    table = clinic(80, 1)
    sp.fit(table.mask(np.random.default_rng(0).random(table.shape) < 0.05), knowledge=KNOWN, **options).save(
        tmp_path / "m.spc"
    )
    model = sp.load(tmp_path / "m.spc")
    assert (model.notes["method"], stated(model)) == (options.get("method", "cutset"), KNOWN)
    for cause, values in (("bmi", np.linspace(5, 60, 40)), ("age", range(0, 100, 3)), ("sport", [2, 1, 0])):
        risks = np.array([model.prob({"ill": "yes"}, given={cause: value}) for value in values])
        assert (np.maximum.accumulate(risks) - risks).max() < 1e-4


@pytest.mark.parametrize("options", [{"method": "learnspn", "min_rows": 30}, {"method": "chow-liu", "ranges": 20}])
def test_influences_hold_between_all_values(options):
    table = clinic(300, 2)[["bmi", "age", "ill"]]

    def falls(model):
        risks = model.posteriors(table[["bmi"]].sort_values("bmi"), "ill")["ill"]["yes"].to_numpy()
        return (np.maximum.accumulate(risks) - risks).max()

    free = sp.fit(table, **options)
    assert check(free, KNOWN[0])[0].violation == pytest.approx(falls(free), abs=1e-9)
    assert falls(free) > 0.01
    assert max(falls(refit(free, KNOWN[0])), falls(refit(free, KNOWN[0], table))) < 1e-4


def test_a_dip_at_one_of_many_states_is_seen():
    dose, cured, risks = sp.Discrete("dose", 40), sp.Binary("cured"), np.linspace(0.1, 0.9, 40)
    risks[19] = risks[18] - 0.05
    tables = {"dose": np.full(40, 1 / 40), "cured": np.column_stack([1 - risks, risks])}
    model = sp.Circuit(sp.TreeNetwork([dose, cured], {"cured": "dose"}, tables))
    assert check(model, sp.Increases(dose, cured))[0].violation == pytest.approx(0.05)
    assert not implied(model, "cured")
    assert violation(refit(model, sp.Increases(dose, cured)), sp.Increases(dose, cured)) < 1e-4


def test_the_order_of_a_categorical_is_its_own_and_is_remembered():
    stages, rises = ["early", "middle", "late"], sp.Increases("stage", "died")
    table = pd.DataFrame({"stage": stages * 40, "died": np.arange(120) // 3 < np.tile([5, 15, 30], 40)})
    ordered = table.astype({"stage": pd.CategoricalDtype(stages, ordered=True)})
    model = refit(
        sp.fit(table, method="chow-liu"), rises, ordered, pseudocount=0
    )  # its states are in the alphabet's order
    assert check(model, rises)[0].strength == pytest.approx(25 / 40)
    assert [str(finding.influence) for finding in implied(model, "died")] == ["stage increases died"]


def test_knowledge_helps_on_few_rows():
    test, kinds = clinic(3000, 99), {"sport": sp.Discrete("sport", 3)}

    def score(seed, knowledge):
        model = sp.fit(clinic(40, seed), method="cutset", kinds=kinds, knowledge=knowledge)
        return model.log_prob(test, given=["bmi", "age", "sport"]).mean()

    assert np.mean([score(seed, KNOWN) - score(seed, []) for seed in range(8)]) > 0


def test_implied_influences_are_those_that_enumeration_finds():
    for model in map(mixture, range(6)):
        candidates = [k(a, b) for k in (sp.Increases, sp.Decreases) for a, b in itertools.permutations("xyz", 2)]
        opposite = dict(zip(candidates, candidates[6:] + candidates[:6], strict=True))
        true = {own for own in candidates if violation(model, own) <= 1e-3 and violation(model, opposite[own]) >= 0.05}
        assert {finding.influence for finding in implied(model)} == true
    model = sp.fit(clinic(2000), knowledge=KNOWN)
    assert {finding.influence for finding in implied(model, "ill")} == set(KNOWN)


def test_text_states_take_an_order():
    table = pd.DataFrame({"stage": ["early", "middle", "late"] * 40})
    table["outcome"] = np.where(np.arange(120) // 3 < np.tile([5, 15, 30], 40), "died", "lived")
    order = {"stage": ["early", "middle", "late"], "outcome": "died"}
    (finding,) = check(sp.fit(table, knowledge=sp.Increases("stage", "outcome", order=order), pseudocount=0))
    assert (finding.violation, finding.strength) == pytest.approx((0, 25 / 40))
    table["stage"] = pd.Categorical(table.stage, order["stage"], ordered=True)
    model = sp.fit(table, knowledge=[sp.Decreases("stage", "outcome", order={"outcome": "lived"})], pseudocount=0)
    assert check(model)[0].strength == pytest.approx(25 / 40)


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ([sp.Increases("bim", "ill")], "Did you mean 'bmi'"),
        ([sp.Increases("town", "ill")], "states of town have no order"),
        ([sp.Increases("bmi", "ill"), sp.Decreases("bmi", "ill")], "contradict"),
        ([sp.Increases("bmi", "ill"), sp.Decreases("ill", "bmi")], "contradict"),
        ([sp.Increases("bmi", "ill"), sp.Increases("bmi", "ill", order={"ill": "no"})], "contradict"),
        ([sp.Synergy("bmi", "age", "ill"), sp.Synergy("age", "bmi", "ill", sign=-1)], "contradict"),
        ([sp.Increases("town", "ill", order={"town": ["a", "b"]})], "each of its 3 states"),
        ([sp.Increases("bmi", "ill", order={"bmi": 3})], "its own order"),
        ("bmi:ill", "list of statements"),
    ],
)
def test_bad_knowledge(knowledge, message):
    with pytest.raises(sp.InputError, match=message):
        sp.fit(clinic(60).assign(town=list("abc") * 20), knowledge=knowledge)


def test_the_high_state_of_a_column_is_named_once():
    table = clinic(500).replace({"yes": "sick", "no": "well"})
    model = sp.fit(table, knowledge=[sp.Increases("bmi", "ill"), sp.Increases("age", "ill", order={"ill": "sick"})])
    assert str(stated(model)[0]) == "bmi increases ill=sick"
    assert {finding.influence for finding in implied(model, "ill")} >= set(stated(model))


def test_a_scale_of_words_has_an_order():
    table = pd.DataFrame(
        {"dose": ["Low", "Medium", "High"] * 40, "ill": np.arange(120) // 3 < np.tile([5, 15, 30], 40)}
    )
    assert check(sp.fit(table, method="chow-liu"), sp.Increases("dose", "ill"))[0].holds


@pytest.mark.parametrize("function", [check, implied, refit])
def test_a_network_is_sent_to_its_own_functions(function):
    with pytest.raises(sp.InputError, match="check_influences"):
        function(sp.bayesnet.BayesianNetwork([Z], {}, {"z": [0.5, 0.5]}), [])


def test_a_column_cannot_influence_itself():
    with pytest.raises(sp.InputError, match="different columns"):
        sp.Increases("bmi", "bmi")


def test_a_table_is_refitted_with_the_other_parents_held_fixed():
    """The drug seems to help overall, yet harms the mild cases, which only its table shows."""
    mild, drug, cured = map(sp.Binary, ["mild", "drug", "cured"])
    cure = np.array([[0.1, 0.8], [0.7, 0.6]])
    tables = {"mild": [0.5, 0.5], "drug": [0.25, 0.75], "cured": np.stack([1 - cure, cure], axis=-1)}
    network = sp.bayesnet.BayesianNetwork([cured, drug, mild], {"cured": ["mild", "drug"]}, tables)
    helps = sp.Increases(drug, cured)
    assert check(network.compile(), helps)[0].holds
    assert sp.bayesnet.check_influences(network, helps)[0].violation == pytest.approx(0.1)
    refitted = sp.bayesnet.refit(network, helps)
    np.testing.assert_allclose(refitted.table("cured")[..., 1], [[0.1, 0.8], [0.625, 0.625]], atol=2e-3)
    table = sp.bayesnet.refit(network, sp.Synergy(drug, mild, cured)).table("cured")[..., 1]
    assert table[1, 1] - table[1, 0] > table[0, 1] - table[0, 0] - 1e-4
    with pytest.raises(sp.InputError, match="mild is not a parent of drug"):
        sp.bayesnet.refit(network, sp.Increases(mild, drug))
    with pytest.raises(sp.StructureError, match=r"bayesnet\.refit"):
        refit(sp.Circuit(sp.Sum([sp.Bernoulli(drug, 0.5) * sp.Bernoulli(cured, 0.5)], [2], normalized=False)), helps)


def test_the_command_line(tmp_path, capsys):
    table = clinic(100).rename(columns={"age": "age:years"}).replace({"yes": "sick", "no": "well"})
    table.to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "-o", str(tmp_path / "m.spc")]
    assert main([*command, "--increases", "age:years:ill=sick", "--decreases", "sport:ill=well, sick"]) == 0
    assert "age:years increases ill=sick: holds" in capsys.readouterr().out
    assert stated(sp.load(tmp_path / "m.spc"))[1] == sp.Decreases("sport", "ill", order={"ill": ["well", "sick"]})
    for text, message in (("bmi", "a cause and an effect"), ("bim:ill", "mean 'bmi'"), ("bmi:ill", "no order")):
        assert main([*command, "--increases", text]) != 0
        assert message in capsys.readouterr().err
