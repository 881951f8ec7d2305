"""Files of modules hold weights and standard layers, and ask for any code that they need."""

import pandas as pd
import pytest
import torch
import zuko
from torch import nn

import sumprod as sp

X, Y, BIT = sp.Real("x"), sp.Real("y"), sp.Binary("bit")
ROWS = torch.tensor([[0.3, -1.0], [2.0, 0.5]])


class Custom(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.layer = nn.Linear(2, width)

    def forward(self, x):
        return self.layer(x).sin()


def shaken(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.eval()


def conditional(network):
    return shaken(sp.nn.ConditionalCircuit(sp.Circuit(sp.Normal(X, 1e9, 1) * sp.Bernoulli(BIT, 0.4)), 3, network))


@pytest.mark.parametrize(
    ("layers", "inputs"),
    [
        (lambda: [nn.Linear(2, 4), nn.BatchNorm1d(4), nn.GELU("tanh"), nn.Dropout(0.5), nn.Linear(4, 3)], ROWS),
        (
            lambda: [nn.Embedding(5, 3), nn.LayerNorm(3), nn.Sequential(nn.LeakyReLU(0.3), nn.Identity())],
            torch.arange(2),
        ),
        (lambda: [nn.Conv2d(1, 3, 2, padding=1), nn.MaxPool2d(2), nn.AvgPool2d(1), nn.Flatten()], ROWS[None, None]),
        (lambda: [nn.Conv1d(2, 3, 1), nn.ELU(2.0), nn.Softplus(3), nn.MaxPool1d(2), nn.Flatten()], ROWS[None]),
    ],
)
def test_standard_layers_are_rebuilt(layers, inputs, tmp_path):
    model = conditional(nn.Sequential(*layers()))
    model.save(tmp_path / "model.spc")
    opened = sp.load(tmp_path / "model.spc")
    assert torch.equal(opened(inputs).raw, model(inputs).raw)
    assert torch.equal(opened(inputs).expectation("x"), model(inputs).expectation("x"))
    assert all(parameter.requires_grad for parameter in opened.parameters())


def test_a_network_with_code_must_be_passed(tmp_path):
    model = conditional(Custom())
    model.input_names = ["p", 7]
    model.save(path := tmp_path / "model.spc")
    with pytest.raises(sp.FileFormatError, match=r"weights of a Custom.*ConditionalCircuit\.load\(path, network\)"):
        sp.load(path)
    with pytest.raises(sp.InputError, match="do not fit"):
        sp.nn.ConditionalCircuit.load(path, Custom(4))
    swapped = pd.DataFrame(ROWS.numpy(), columns=["p", 7])[[7, "p"]]
    assert torch.equal(sp.nn.ConditionalCircuit.load(path, Custom())(swapped).raw, model(ROWS).raw)


def test_an_interventional_circuit_keeps_its_scales_and_what_it_has_seen(tmp_path):
    model = shaken(sp.nn.InterventionalCircuit(sp.Circuit(sp.Normal(X, 50, 9) * sp.Bernoulli(BIT, 0.4)), 4))
    model.seen[0] = 1
    model.save(tmp_path / "model.spc")
    opened = sp.load(tmp_path / "model.spc")
    assert torch.equal(opened({"x": 70.0}).raw, model({"x": 70.0}).raw)
    with pytest.raises(sp.InputError, match="No experiment in training set bit"):
        opened({"bit": 1})


def test_a_transform_circuit_keeps_its_ties_and_asks_for_its_flows(tmp_path):
    def flow():
        return sp.nn.Bijection([X, Y], zuko.flows.MaskedAutoregressiveTransform(2, hidden_features=[4]))

    bell = sp.Normal(X, 0, 1)
    inner = sp.nn.Transform(bell * bell.tied(Y), sp.nn.Warp(Y, 3, 1.0, 2.0), sp.nn.Affine(X, [[-2.0]]))
    parts = [sp.nn.Transform(inner, flow()) * sp.Indicator(BIT, 1), inner * sp.Indicator(BIT, 0)]
    model = shaken(sp.nn.TransformCircuit(sp.Sum(parts, [0.4, 0.6])))
    model.save(path := tmp_path / "model.spc")
    with pytest.raises(sp.FileFormatError, match=r"weights of Bijection\(x, y\)"):
        sp.load(path)
    rows = torch.cat([ROWS, torch.tensor([[0], [1]])], 1)
    assert torch.equal(sp.nn.TransformCircuit.load(path, [flow()])(rows), model(rows))
