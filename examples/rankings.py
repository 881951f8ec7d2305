"""Rank five items from noisy scores. Sigmoids often give no ranking at all; a semantic layer always gives one."""

import torch

import sumprod as sp

torch.manual_seed(0)
worth = torch.randn(3000, 5)
x, y = worth + 0.2 * torch.randn(3000, 5), torch.nn.functional.one_hot(worth.argsort(1).argsort(1)).flatten(1).float()
constraint = sp.logic.permutation(5)
print(constraint, "has", constraint.count_models(), "models")


def network():
    return torch.nn.Sequential(torch.nn.Linear(5, 64), torch.nn.ReLU())


sigmoids = network().append(torch.nn.Linear(64, 25))
layer = sp.nn.SemanticLayer(constraint, features=64, network=network())
optimizer = torch.optim.Adam([*sigmoids.parameters(), *layer.parameters()], 0.01)
for rows in torch.randint(2000, (600, 64)):
    optimizer.zero_grad()
    torch.nn.functional.binary_cross_entropy_with_logits(sigmoids(x[rows]), y[rows]).backward()
    layer(x[rows]).loss(y[rows]).backward()
    optimizer.step()

x, y = x[2000:], y[2000:]
for name, predicted in (("sigmoids", sigmoids(x) > 0), ("semantic layer", layer(x).mode().assignment)):
    valid, right = constraint.holds(predicted.int().numpy()).mean(), (predicted == y).all(1).float().mean()
    print(f"{name}: {valid:.0%} are rankings, {right:.0%} are right")
