"""Every module keeps its answers under what PyTorch users do to modules: averaging, copying, casting and reloading."""

import copy
import io
import math
import pickle

import pytest
import torch
from torch.optim import swa_utils

import sumprod as sp
from sumprod import logic, nn

X, Y, COUNT, COIN = sp.Real("x"), sp.Real("y"), sp.Integer("count"), sp.Binary("coin")
DOSE = sp.Discrete("dose", 12)
FACTS = [(f"e{number}", f"r{number}", f"e{number + 1}") for number in range(12)]
FEATURES = torch.linspace(-1, 1, 6).view(2, 3)


def narrow_circuit():
    """A mean that float32 cannot hold to within its deviation, a zero weight, a certain coin and a count of trials."""
    parts = [
        sp.Normal(X, 1e9 + 0.3 + shift, 0.1) * sp.Binomial(COUNT, 13, 0.4) * sp.Bernoulli(COIN, p)
        for shift, p in [(0, 1), (0.1, 0.5), (5, 0.5)]
    ]
    return sp.Circuit(sp.Sum(parts, [0.25, 0.75, 0]))


ROWS = torch.tensor([[1e9 + 0.35, 13, 1], [1e9 + 0.3, 4, 0], [1e9 + 5.3, 0, 0]], dtype=torch.float64)


def interventional():
    model = nn.InterventionalCircuit(sp.Circuit(sp.Categorical(DOSE, [1 / 12] * 12) * sp.Normal(Y, 48.8566, 1)), 4)
    doses = torch.arange(12.0)[:, None]
    nn.train(model, torch.cat([doses, doses], 1), torch.cat([doses, doses * math.nan], 1), epochs=2, validation=None)
    return model


def transformed():
    maps = nn.Affine([X, Y], [[1e-9, 0], [1e-9, 1]])
    return nn.TransformCircuit(nn.Transform(sp.Normal(X, 0, 1) * sp.Normal(Y, 48.8566, 1), maps))


MODULES = {  # how to make each, and a question that it answers with a tensor
    "circuit": (lambda: nn.CircuitModule(narrow_circuit()), lambda m: m(ROWS)),
    "conditional": (lambda: nn.ConditionalCircuit(narrow_circuit(), 3), lambda m: m(FEATURES).log_prob(ROWS[:2])),
    "interventional": (interventional, lambda m: m({"dose": list(range(12))}).log_prob({"y": 48.0})),
    "transform": (transformed, lambda m: m(torch.tensor([[1e9, 48.0]]))),
    "semantic layer": (
        lambda: nn.SemanticLayer(logic.permutation(4), 3, copies=2),
        lambda m: m(FEATURES).log_prob(torch.eye(4).view(1, 16)),
    ),
    "semantic loss": (lambda: nn.SemanticLoss(logic.permutation(4)), lambda m: m(torch.linspace(-2, 2, 16)[None])),
    "knowledge graph": (
        lambda: nn.KnowledgeGraph(FACTS, rank=2, domains="observed"),
        lambda m: m(m.encode([*FACTS, ("e0", "r1", "e0")])),
    ),
}


def averaged(**options):
    def treat(module, _):
        average = swa_utils.AveragedModel(module, **options)
        for _ in range(4):
            average.update_parameters(module)
        return average.module

    return treat


def averaged_in_place(module, _):
    """As timm does it."""
    average = copy.deepcopy(module)
    for kept, new in zip(average.state_dict().values(), module.state_dict().values(), strict=True):
        kept.copy_(0.9 * kept + 0.1 * new)
    return average


def mean_of_checkpoints(module, fresh):
    fresh.load_state_dict({name: sum([0.1 * value] * 10) for name, value in module.state_dict().items()})
    return fresh


def through_a_file(module, fresh):
    torch.save(module.state_dict(), file := io.BytesIO())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return fresh


TREATMENTS = {
    "SWA": averaged(),
    "SWA of buffers": averaged(use_buffers=True),
    "EMA of buffers": averaged(use_buffers=True, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.999)),
    "EMA of each buffer": averaged(use_buffers=True, avg_fn=swa_utils.get_ema_avg_fn(0.3)),
    "EMA in place": averaged_in_place,
    "mean of checkpoints": mean_of_checkpoints,
    "file": through_a_file,
    "pickle": lambda module, _: pickle.loads(pickle.dumps(module)),
    "float": lambda module, _: module.float(),
    "type": lambda module, _: module.type(torch.float64),
    "half and back": lambda module, _: module.half().float(),
}


@pytest.mark.parametrize("kind", MODULES)
def test_a_module_keeps_its_answers(kind):
    make, ask = MODULES[kind]
    torch.manual_seed(0)
    module, fresh = make().eval(), make().eval()
    expected = ask(module).detach().double()
    for name, treat in TREATMENTS.items():
        found = ask(treat(copy.deepcopy(module), copy.deepcopy(fresh))).detach().double()
        tolerance = 1e-2 if "half" in name else 1e-4  # the parameters themselves are rounded
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, msg=name)


@pytest.mark.parametrize(("use_buffers", "mean"), [(False, 50.0), (True, 49.0)])
def test_an_average_follows_leaves_that_em_has_moved(use_buffers, mean):
    module = nn.CircuitModule(sp.Circuit(sp.Normal(X, 48, 1)))
    average = swa_utils.AveragedModel(module, use_buffers=use_buffers)
    average.update_parameters(module)
    module.em([[49.0], [51.0]], epochs=1)
    average.update_parameters(module)
    assert average.module.to_circuit().expectation("x") == pytest.approx(mean)


def test_an_average_knows_the_actions_that_were_learned_after_it_was_made():
    model = nn.InterventionalCircuit(sp.Circuit(sp.Bernoulli(COIN, 0.5) * sp.Normal(Y, 0, 1)), 4)
    average = swa_utils.AveragedModel(model, use_buffers=True).eval()
    average.update_parameters(model)
    nn.train(model, [[1, 0.5]], [[1, math.nan]], epochs=1, validation=None)
    average.update_parameters(model)
    assert average({"coin": 1}).marginals()["coin"].tolist() == [[0, 1]]
    with pytest.raises(sp.InputError, match="No experiment"):
        average({"coin": 0})


def test_states_of_the_first_release_load():
    module = nn.CircuitModule(sp.Circuit(sp.Normal(X, 0, 1) * sp.Categorical(COIN, [0.5, 0.5])))
    bits = torch.tensor([48.8566, 0.001], dtype=torch.float64).view(torch.int64)
    for zeros, chance in [([False, True], 0), ([False, False], 0.5)]:
        module.load_state_dict({"raw": torch.zeros(4), "anchors": bits, "zeros": torch.tensor(zeros)})
        assert module.to_circuit().expectation("x") == pytest.approx(48.8566, abs=1e-12)
        assert module.to_circuit().prob({"coin": 1}) == chance


def test_a_state_whose_leaves_were_rounded_is_refused():
    module = nn.CircuitModule(narrow_circuit())
    with pytest.raises(sp.InputError, match="must stay float64"):
        module.load_state_dict({name: value.float() for name, value in module.state_dict().items()})
