"""The jobs that several suites of everything.py share. A suite makes its inputs, of a given size, on first use."""

import pickle
from functools import cached_property

import numpy as np
import pandas as pd

import sumprod as sp
from sumprod import algebra, explain, information, knowledge, learn
from sumprod.cli import main

WORDS = np.array(["ash", "birch", "cedar", "elm", "fir"])


def mixed_table(rows, columns, seed=0):
    """Return text, real, count, yes/no and skewed columns in turn, named x0, x1..., which share hidden causes."""
    rng = np.random.default_rng(seed)
    causes, table = rng.normal(size=(3, rows)) + rng.integers(3, size=rows), {}
    for column in range(columns):
        x = causes[column // 5 % 3] + rng.normal(size=rows)
        kinds = [
            lambda x: WORDS[np.clip(x + 1, 0, 4).astype(int)],
            lambda x: x,
            lambda x: rng.poisson(8 * np.exp(x / 3)),
            lambda x: np.where(x > 1, "yes", "no"),
            lambda x: np.exp(x / 2).round(3),
        ]
        table[f"x{column}"] = kinds[column % 5](x)
    return pd.DataFrame(table)


def command(*words):
    if main(list(map(str, words))):
        raise sp.InputError("The command was refused.")


class Suite:
    """Subclasses give `build`, which returns a circuit whose variables include a discrete x0 and a numeric x1."""

    def __init__(self, size, folder):
        self.size, self.folder = size, folder
        folder.mkdir(parents=True, exist_ok=True)

    def kept(self, name, write):
        if not (path := self.folder / name).exists():
            write(path)
        return path

    @cached_property
    def spc(self):
        return self.kept("model.spc", lambda path: self.build().save(path))

    @cached_property
    def model(self):
        return sp.load(self.spc)

    @cached_property
    def table(self):
        return self.model.sample(200, seed=0)

    @cached_property
    def gaps(self):
        return self.table.mask(np.random.default_rng(0).random(self.table.shape) < 0.1)

    @cached_property
    def row(self):
        return self.table[:1].mask(np.arange(self.table.shape[1])[None] % 3 == 1)

    @cached_property
    def given(self):
        return self.row.iloc[0].dropna().drop("x0").to_dict()

    @cached_property
    def event(self):
        return {"x0": self.table["x0"].iloc[0]}

    @cached_property
    def csv(self):
        return self.kept("table.csv", lambda path: sp.write_table(self.gaps, path))


BATCHES = {
    "log_prob": lambda c: c.model.log_prob(c.gaps),
    "log_prob given columns": lambda c: c.model.log_prob(c.gaps, given="x0"),
    "log_prob given an interval": lambda c: c.model.log_prob(c.gaps, given={"x1": sp.Interval(low=0.5)}),
    "posteriors": lambda c: c.model.posteriors(c.gaps)["x0"],
    "expectation by row": lambda c: c.model.expectation("x1", c.gaps),
    "variance by row": lambda c: c.model.variance("x1", c.gaps),
    "impute": lambda c: c.model.impute(c.gaps),
    "impute draws": lambda c: c.model.impute(c.gaps, draws=1, seed=0),
    "most_probable by row": lambda c: c.model.most_probable("x0", given=c.gaps),
    "sample": lambda c: c.model.sample(len(c.table), seed=0),
    "em": lambda c: learn.em(c.model, c.gaps, epochs=1),
}
QUESTIONS = {
    "log_prob one row": lambda c: c.model.log_prob(c.row),
    "posteriors one row": lambda c: c.model.posteriors(c.row)["x0"],
    "impute one row": lambda c: c.model.impute(c.row),
    "prob": lambda c: c.model.prob(c.event, c.given),
    "prob of an interval": lambda c: c.model.prob({"x1": sp.Interval(low=0.5)}, c.given),
    "marginals": lambda c: dict(c.model.marginals(c.given)),
    "expectation": lambda c: c.model.expectation("x1", c.given),
    "covariance": lambda c: c.model.covariance("x1", "x4", c.event),
    "cdf": lambda c: c.model.cdf("x1", 0.5, c.given),
    "quantile": lambda c: c.model.quantile("x1", [0.1, 0.9], c.given),
    "most_probable": lambda c: c.model.most_probable("x0", c.given),
    "sample one row": lambda c: c.model.sample(1, c.given, seed=0),
    "why": lambda c: explain.why(c.model, c.event, c.given),
    "surprises": lambda c: explain.surprises(c.model, c.table[:1]),
}
HANDLING = {
    "save": lambda c: c.model.save(c.folder / "out.spc"),
    "load and ask": lambda c: sp.load(c.spc).prob(c.event),
    "pickle": lambda c: pickle.loads(pickle.dumps(c.model)),
    "with_parameters": lambda c: c.model.with_parameters(c.model.parameters).prob(c.event),
    "properties": lambda c: c.model.with_parameters(c.model.parameters).properties,
    "draw": lambda c: c.model.draw(c.folder / "out.svg"),
}
ALGEBRA = {
    "mix": lambda c: algebra.mix([c.model, c.model]),
    "condition": lambda c: algebra.condition(c.model, c.event),
    "condition on an interval": lambda c: algebra.condition(c.model, {"x1": sp.Interval(low=0.5)}),
    "marginalize": lambda c: algebra.marginalize(c.model, "x0"),
    "condition and normalize": lambda c: algebra.normalize(algebra.condition(c.model, c.event)),
    "multiply": lambda c: algebra.multiply(c.model, sp.Circuit(sp.Indicator(c.model.variables[0], c.event["x0"]))),
    "simplify": lambda c: algebra.simplify(c.model),
    "prune": lambda c: algebra.prune(c.model, c.table[:200], 0.1),
    "grow": lambda c: algebra.grow(c.model),
    "untie": lambda c: algebra.untie(c.model),
    "entropy by samples": lambda c: information.entropy(c.model, samples=1000, seed=0),
    "mutual_information": lambda c: information.mutual_information(c.model, "x0", "x3"),
    "tractability": lambda c: information.tractability(c.model.with_parameters(c.model.parameters)),
}
EXACT_MEASURES = {
    "entropy": lambda c: information.entropy(c.model),
    "kl_divergence": lambda c: information.kl_divergence(c.model, c.model),
    "information.expectation": lambda c: information.log_expectation(c.model, c.model),
    "square": lambda c: algebra.square(c.model),
}
EXPLANATIONS = {
    "context_tree": lambda c: explain.context_tree(c.model, c.gaps).sentences(),
    "report": lambda c: explain.report(c.model, c.gaps, c.folder / "out.html"),
    "implied": lambda c: knowledge.implied(c.model, "x3"),
    "check": lambda c: knowledge.check(c.model, [sp.Increases("x1", "x4")]),
}
COMMANDS = {
    "sumprod score": lambda c: command("score", c.spc, c.csv),
    "sumprod impute": lambda c: command("impute", c.spc, c.csv, "-o", c.folder / "out.csv"),
    "sumprod sample": lambda c: command("sample", c.spc, "-n", len(c.table), "-o", c.folder / "out.csv"),
    "read_table": lambda c: sp.read_table(c.csv),
    "write_table": lambda c: sp.write_table(c.gaps, c.folder / "out.csv"),
}


def fitting(*methods):
    return {f"fit {m}": lambda c, m=m: sp.fit(c.gaps, method=m, effort="fast") for m in methods}
