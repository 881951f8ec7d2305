"""Conditional circuits against independent outputs on image halves, and interventional ones against exact answers.

python benchmarks/conditional.py [independent] [circuit] [interventions]
"""

import itertools
import sys
import time

import numpy as np
import pandas as pd
import torch
from timing import DATA, print_row

import sumprod as sp

HIDDEN, EPOCHS = 256, 5
PIXELS = [sp.Binary(f"pixel{number}") for number in range(14 * 7)]


def halves(images):
    """Return the left and the right halves of digits, shrunk to 14 by 14 pixels of one bit."""
    bits = (images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)) > 127).astype(np.float32)
    return bits[:, :, :7].reshape(len(bits), -1), bits[:, :, 7:].reshape(len(bits), -1)


def predict_halves(name):
    with np.load(DATA / "images" / "mnist.npz") as digits:
        (x, y), (test_x, test_y) = halves(digits["x_train"]), halves(digits["x_test"])
    if name == "independent":  # it is cheap, so it gets more epochs and the best of several rates
        start, epochs, rates = sp.Circuit(sp.Product(sp.Bernoulli(v, 0.5) for v in PIXELS)), 4 * EPOCHS, (0.01, 0.03)
    else:
        start, epochs, rates = sp.structures.einsum(PIXELS, "quad-tree", units=6, shape=(14, 7)), EPOCHS, (0.01,)
    start, runs = sp.learn.em(start, y, epochs=3, batch_size=512, step_size=0.3), []
    for rate in rates:
        torch.manual_seed(0)
        layers = [(torch.nn.Linear(width, HIDDEN), torch.nn.ReLU()) for width in (x.shape[1], HIDDEN)]
        model = sp.nn.ConditionalCircuit(start, HIDDEN, torch.nn.Sequential(*itertools.chain(*layers)))
        began = time.perf_counter()
        scores = sp.nn.train(model, y, x, epochs=epochs, learning_rate=rate)
        runs.append((max(scores), time.perf_counter() - began, model))
    _, seconds, model = max(runs, key=lambda run: run[0])
    with torch.no_grad():
        logs = torch.cat([model(test_x[rows]).log_prob(test_y[rows]) for rows in np.split(np.arange(10_000), 20)])
    scores = f"{start.log_prob(test_y).mean():.2f}", f"{logs.mean():.2f} ± {logs.std() / 100:.2f}"
    print_row(name, *scores, epochs, f"{seconds:.0f}")


def interventions(count=20_000):
    """Learn the network asia from samples of each single intervention and of none."""
    truth = sp.bayesnet.read(DATA / "bn" / "asia.bif.gz").compile()
    regimes = [{}, *({variable.name: state} for variable in truth.variables for state in variable.states)]
    worlds = [sp.bayesnet.intervene(truth, regime) for regime in regimes]
    rows = pd.concat([world.sample(count, seed=seed) for seed, world in enumerate(worlds)])
    torch.manual_seed(0)
    model = sp.nn.InterventionalCircuit(sp.structures.hclt(truth.variables, rows, units=8))
    actions = pd.DataFrame(regimes).loc[np.repeat(range(len(regimes)), count)]
    sp.nn.train(model, rows, actions, epochs=10, batch_size=512, learning_rate=0.02, validation=None)

    states = np.array(list(itertools.product(*(variable.states for variable in truth.variables))), object)
    members = (states[:, :, None] == np.array([variable.states for variable in truth.variables])).reshape(256, -1)
    exact = np.exp([world.log_prob(states) for world in worlds])
    learned = np.exp([model(regime).log_prob(states).detach() for regime in regimes])
    seen = np.exp([truth.log_prob(states, given=regime) for regime in regimes])
    print_row("Answer", "Worst error of a marginal", "Worst total variation of the joint", header=True)
    for name, joint in (("interventional circuit", learned), ("observing instead of intervening", seen)):
        gaps = joint - exact
        print_row(name, f"{np.abs(gaps @ members).max():.4f}", f"{np.abs(gaps).sum(axis=1).max() / 2:.4f}")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["independent", "circuit", "interventions"]
    torch.set_num_threads(1)
    if outputs := [name for name in ("independent", "circuit") if name in chosen]:
        print_row("Outputs", "Test ln p(right)", "Test ln p(right given left)", "Epochs", "Adam, s", header=True)
    for name in outputs:
        predict_halves(name)
    if "interventions" in chosen:
        interventions()
