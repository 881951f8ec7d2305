"""Semantic layers and semantic loss against enumeration, and the compiled passes against PyTorch's own."""

import copy
import pickle

import numpy as np
import pytest
import torch
from oracles import all_rows, assert_fits

import sumprod as sp
from sumprod import logic
from sumprod.nn import SemanticLayer, SemanticLoss
from sumprod.nn.backends import tiles

VARIABLES = [*map(sp.Binary, "abcde"), sp.Discrete("f", 3), sp.Discrete("g", 1)]
FORMULA = logic.var("b").implies("a") & logic.exactly(2, ["c", "b", logic.var("f", 2)]) & ~logic.var("d")
ROWS = torch.from_numpy(all_rows(VARIABLES).astype(float))
a, b, c, d, _, f, _ = ROWS.T
TRUTH = (b <= a) & (b + c + (f == 2) == 2) & (d == 0)
every_form = pytest.mark.parametrize(
    "options",
    [
        {"form": form, "replicas": r, "copies": s}
        for form in ("one-circuit", "two-circuit")
        for r, s in ((1, 1), (3, 1), (1, 2), (2, 3))
    ],
    ids=str,
)


def layer_and_inputs(options, rows=3):
    torch.manual_seed(0)
    return SemanticLayer(FORMULA.compile(VARIABLES), 4, **options, dtype=torch.float64), 2 * torch.randn(
        rows, 4
    ).double()


def joint(layer, x):
    """Return the probability of every row for each x."""
    return layer(x.repeat_interleave(len(ROWS), 0)).log_prob(ROWS.repeat(len(x), 1)).view(len(x), -1).exp().detach()


@every_form
def test_all_mass_is_on_the_models(options):
    layer, x = layer_and_inputs(options)
    table = joint(layer, x)
    assert torch.equal(table > 0, TRUTH.expand_as(table))
    torch.testing.assert_close(table.sum(1), torch.ones(3).double())
    torch.testing.assert_close(layer(x).marginals()["b"][:, 1], table @ b)
    assert layer(x).circuit(1).log_prob(ROWS.numpy()) == pytest.approx(table[1].log().numpy())


@every_form
def test_modes_and_samples(options):
    layer, x = layer_and_inputs(options)
    table, distribution = joint(layer, x), layer(x)
    best, quick = distribution.mode(), distribution.mode(approximate=True)
    assert torch.equal(best.assignment, ROWS[table.argmax(1)]) and best.exact.all()
    assert quick.log_prob.isfinite().all()
    assert torch.equal(quick.assignment[quick.exact], best.assignment[quick.exact])
    assert quick.exact.all() == (options["replicas"] * options["copies"] == 1)
    draws = distribution.sample(3000, seed=0)
    assert_fits((draws[:, :, None] == ROWS).all(3).sum(0).numpy(), table.numpy() / 3)


@every_form
def test_gradients_equal_finite_differences(options):
    layer, x = layer_and_inputs(options)
    labels = ROWS[TRUTH][[0, 5, 7]]
    labels[1, 1] = torch.nan
    assert torch.autograd.gradcheck(lambda x: layer(x).log_prob(labels), x.requires_grad_())


def test_two_circuits_are_the_product_of_a_mixture_and_the_constraint():
    truth, rows = torch.tensor([0, 1, 1, 1]), torch.cartesian_prod(*[torch.arange(2)] * 2)
    logits = torch.tensor([0.3, -1.0, 2.0, 0.5, 0.7])  # p and q in each of two replicas, and the second one's share
    chances, share = logits[:4].view(2, 2).sigmoid(), logits[4].sigmoid()
    product = torch.where(rows[:, :, None] == 1, chances, 1 - chances).prod(1) @ torch.stack([1 - share, share]) * truth
    layer = SemanticLayer(logic.any_of("p", "q"), None, replicas=2)
    torch.testing.assert_close(layer(logits[None]).log_prob(rows).exp(), product / product.sum())


def test_any_compatible_circuit_can_be_the_second():
    constraint = logic.exactly(2, list("abcd")).compile()
    rows = all_rows(constraint.variables).astype(float)
    leaves = [
        [sp.Bernoulli(v, p) for v, p in zip(constraint.variables, own, strict=True)]
        for own in ([0.1, 0.5, 0.7, 0.2], [0.9, 0.3, 0.4, 0.6])
    ]
    q = sp.Circuit(0.2 * sp.Product(leaves[0]) + 0.8 * sp.Product(leaves[1]))
    expected = np.exp(q.log_prob(rows)) * (rows.sum(1) == 2)
    found = SemanticLayer(constraint, 2, form=q)(torch.randn(16, 2)).log_prob(rows).exp().detach()
    assert found.numpy() == pytest.approx(expected / expected.sum(), abs=1e-6)


def test_the_mode_is_not_the_rounded_marginals():
    layer = SemanticLayer(logic.var("a").implies("b").compile(["a", "b", "c"]), None)
    best = layer(torch.tensor([[0.9, 0.8, 0.3], [0.9, 0.05, 0.3]]).logit()).mode()
    assert best.assignment.tolist() == [[1, 1, 0], [0, 0, 0]]
    assert best.log_prob[0].exp().item() == pytest.approx(0.614634)


@pytest.mark.parametrize("form", ["one-circuit", "two-circuit"])
def test_the_constraint_can_depend_on_the_input(form):
    layer, x = layer_and_inputs({"form": form}, rows=2)
    table = joint(layer, x) * torch.stack([c == 0, c == 1])
    distribution = layer(x, given={"c": torch.tensor([0, 1])})
    best = distribution.mode()
    assert torch.equal(best.assignment, ROWS[table.argmax(1)]) and best.exact.all()
    torch.testing.assert_close(distribution.loss(best.assignment), -(table.amax(1) / table.sum(1)).log().mean())
    assert (distribution.sample(20, seed=0)[:, :, 2] == torch.tensor([0, 1])).all()
    with pytest.raises(sp.ImpossibleEvidenceError, match="or what is given"):
        distribution.loss(best.assignment.flip(0))


def test_semantic_loss_equals_enumeration():
    rows = torch.cartesian_prod(*[torch.arange(2)] * 9)
    truth = ((rows.view(-1, 3, 3).sum(1) == 1) & (rows.view(-1, 3, 3).sum(2) == 1)).all(1)
    logits, loss = (
        torch.randn(5, 9, generator=torch.Generator().manual_seed(0)).requires_grad_(),
        SemanticLoss(logic.permutation(3)),
    )
    factors = torch.where(rows == 1, logits[:, None], -logits[:, None]).sigmoid()
    for given, kept in ((None, factors.prod(2)), ({"0@0": 1}, factors[:, :, 1:].prod(2) * rows[:, 0])):
        found, expected = loss(logits, given), -(kept * truth).sum(1).log()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(own.sum(), logits, retain_graph=True) for own in (found, expected))
        )
    with pytest.raises(sp.ImpossibleEvidenceError, match="row 0"):
        loss(logits, {"0@0": 1, "0@1": 1})


def test_extreme_logits_neither_underflow_nor_break_the_constraint():
    constraint = logic.exactly(3, [f"x{number}" for number in range(150)])
    logits = torch.full((2, 150), 200.0, requires_grad=True)
    distribution = SemanticLayer(constraint, None)(logits)
    assert (distribution.sample(seed=0).sum(1) == 3).all()
    loss = distribution.loss(distribution.mode().assignment)
    assert loss.item() == pytest.approx(np.log(150 * 149 * 148 / 6), abs=0.01)
    assert torch.autograd.grad(loss, logits)[0].amax().item() == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize("mask", [-1e9, torch.finfo().min])
def test_the_constraint_overrules_a_masked_logit(mask):
    layer = SemanticLayer(logic.exactly(2, ["a", "b", "c"]), None)
    distribution = layer(torch.tensor([[mask, 0.5, mask]]))
    best = distribution.mode()
    assert best.assignment[0, 1] == 1 and best.log_prob.exp().item() == pytest.approx(0.5, abs=0.01)
    assert (distribution.sample(20, seed=0).sum(2) == 2).all()


@pytest.mark.parametrize("form", ["two-circuit", "one-circuit"])
def test_weights_for_another_order_of_the_labels_are_refused(form):
    first, second = (SemanticLayer(logic.exactly(1, list(names)), 2, form=form) for names in ("abc", "cba"))
    with pytest.raises(sp.InputError, match="another order"):
        second.load_state_dict(first.state_dict())


@pytest.mark.filterwarnings("ignore::sumprod.ImpossibleEvidenceWarning")
def test_given_values_that_nothing_satisfies_are_named_in_the_loss():
    distribution = SemanticLayer(logic.any_of("p", "q"), 2)(torch.zeros(2, 2), {"p": [1, 0], "q": [0, 0]})
    with pytest.raises(sp.ImpossibleEvidenceError, match="first row 1"):
        distribution.loss([[1, 0], [0, 0]])


@pytest.mark.parametrize("rows", [1, 37])
def test_compiled_passes_equal_those_of_tensors(rows, monkeypatch):
    torch.manual_seed(0)
    layer, x = SemanticLayer(logic.hierarchy({f"n{n + 1}": f"n{n}" for n in range(60)}), 3), torch.randn(rows, 3)
    labels, results = layer(x).sample(seed=0), []
    for _ in range(2):
        logs = layer(x).log_prob(labels)
        results.append((logs, layer(x).mode().assignment, torch.autograd.grad(logs.sum(), layer.head.weight)))
        assert layer.module.folding.program is not None
        monkeypatch.setattr(tiles, "suits", lambda *_: False)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_training_learns_a_ranking_and_survives_saving():
    torch.manual_seed(0)
    x = torch.randn(600, 3)
    labels = torch.nn.functional.one_hot(x.argsort(1)).flatten(1)
    layer = SemanticLayer(logic.permutation(3), 3)
    sp.nn.train(layer, labels, x, epochs=15, batch_size=64, learning_rate=0.1)
    fresh = SemanticLayer(logic.permutation(3), 3)
    fresh.load_state_dict(layer.state_dict())
    for own in (fresh, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert (own(x).mode().assignment == labels).all(1).float().mean() > 0.9
    with pytest.raises(sp.InputError, match="another form"):
        SemanticLayer(logic.permutation(3), 3, form="one-circuit").load_state_dict(layer.state_dict())


@every_form
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_constraint_with_one_model_and_an_empty_batch(options):
    for formula in (logic.var("a"), logic.all_of("a", "b")):
        layer = SemanticLayer(formula, 2, **options)
        best = layer(torch.randn(2, 2)).mode()
        assert best.assignment.all() and best.log_prob.abs().max() < 1e-6
        assert layer(torch.empty(0, 2)).log_prob(best.assignment[:0]).shape == (0,)


def test_a_violating_label_is_impossible_and_an_error_in_the_loss():
    distribution, labels = (
        SemanticLayer(logic.any_of("p", "q"), 2)(torch.zeros(3, 2)),
        torch.tensor([[1, 0], [0, 0], [1, 1]]),
    )
    assert (distribution.log_prob(labels) == -torch.inf).tolist() == [False, True, False]
    with pytest.raises(sp.ImpossibleEvidenceError, match="violate the constraint in 1 of the rows, first row 1"):
        distribution.loss(labels)


@every_form
def test_a_violating_row_spoils_no_gradient(options):
    layer, x = layer_and_inputs(options, rows=2)
    logs = layer(x.requires_grad_()).log_prob(torch.stack([ROWS[TRUTH][0], ROWS[~TRUTH][0]]))
    (gradient,) = torch.autograd.grad(logs.sum(), x)
    assert gradient[0].isfinite().all() and gradient[0].all() and not gradient[1].any()


def test_diverged_weights_are_reported():
    layer = SemanticLayer(logic.any_of("p", "q"), 2)
    torch.nn.init.constant_(layer.head.bias, torch.nan)
    for call in (lambda own: own.loss(torch.ones(2, 2)), lambda own: own.mode()):
        with pytest.raises(sp.InputError, match="diverged"):
            call(layer(torch.zeros(2, 2)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: SemanticLayer(logic.var("a") & ~logic.var("a"), 2), "unsatisfiable"),
        (lambda: SemanticLayer("rules.cnf", 2), "a formula"),
        (lambda: SemanticLayer(logic.var("a"), 2, form="one circuit"), "Did you mean 'one-circuit'"),
        (lambda: SemanticLayer(logic.var("a"), 2, copies=0), "copies"),
        (lambda: SemanticLayer(logic.var("a"), 2, form="one-circuit", copies=10**5), "limit"),
        (lambda: SemanticLayer(logic.var("a"), 2)(torch.zeros(2, 3)), "rows of 2 features"),
        (lambda: SemanticLayer(logic.var("a"), 1)(torch.tensor([[0], [torch.nan]])), "Row 1"),
        (lambda: SemanticLayer(logic.var("a"), 1)(torch.zeros(2, 1)).log_prob(torch.ones(2, 2)), "2"),
        (lambda: SemanticLayer(logic.var("a"), 1)(torch.zeros(2, 1)).log_prob(torch.full((2, 1), 0.9)), "no state"),
        (lambda: SemanticLoss(logic.var(sp.Discrete("f", 3))), "f is not binary"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(sp.InputError, match=words):
        call()
