"""The inputs and jobs of everything.py. A suite is a class that makes its inputs, of a given size, on first use."""

import pickle
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

import sumprod as sp
from sumprod import algebra, bayesnet, explain, information, knowledge, learn, structures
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


class Rows(Suite):
    """Rows of five mixed columns, under a fast fit to 5,000."""

    sizes = 1, 100_000, 1_000_000
    jobs: ClassVar = BATCHES | COMMANDS | {"report": EXPLANATIONS["report"]} | fitting("auto", "learnspn", "chow-liu")

    def build(self):
        return sp.fit(mixed_table(5000, 5), effort="fast")

    @cached_property
    def table(self):
        return mixed_table(self.size, 5, seed=1)


class Columns(Suite):
    """Mixed columns of 500 rows, under a fast fit."""

    sizes = 5, 200, 2000
    jobs: ClassVar = BATCHES | QUESTIONS | HANDLING | ALGEBRA | EXPLANATIONS | COMMANDS
    jobs |= fitting("auto", "learnspn", "chow-liu", "cutset") | {
        "sumprod query": lambda c: command("query", c.spc, "--given", "x3=yes"),
        "sumprod map": lambda c: command("map", c.spc, "x0", "--given", "x3=yes"),
        "sumprod info": lambda c: command("info", c.spc),
        "sumprod plot": lambda c: command("plot", c.spc, c.csv, "--variable", "x1", "-o", c.folder / "out.png"),
    }

    def build(self):
        return sp.fit(self.table, effort="fast")

    @cached_property
    def table(self):
        return mixed_table(500, self.size)


class Default(Suite):
    """The default model of so many rows of ten mixed columns, at the normal effort, asked about 1,000 rows."""

    sizes = 20, 200, 2000
    jobs: ClassVar = BATCHES | QUESTIONS | HANDLING | ALGEBRA | EXPLANATIONS

    def build(self):
        return sp.fit(mixed_table(self.size, 10))

    @cached_property
    def table(self):
        return mixed_table(1000, 10, seed=1)


class Nodes(Suite):
    """A LearnSPN circuit of about so many nodes, over ten mixed columns."""

    sizes = 100, 10_000, 100_000
    jobs: ClassVar = BATCHES | QUESTIONS | HANDLING | ALGEBRA | EXPLANATIONS
    jobs |= {"decompile zhao": lambda c: bayesnet.decompile(c.model, "zhao")}

    def build(self):
        return learn.learnspn(mixed_table(self.size, 10), min_rows=20, significance=0.5)


class Chain(Suite):
    """A Markov chain of so many steps, built by hand."""

    sizes = 5, 500, 5000
    jobs: ClassVar = {"build": lambda c: c.build()} | BATCHES | QUESTIONS | HANDLING | ALGEBRA | EXACT_MEASURES
    del jobs["prune"]  # every branch is needed
    jobs |= {
        "most_probable of all": lambda c: c.model.most_probable(),
        "closed_form": lambda c: learn.closed_form(c.model, c.table),
        "decompile": lambda c: bayesnet.decompile(c.model),
        "write DOT": lambda c: sp.formats.write(c.model, c.folder / "out.dot"),
        "write and read JPC": lambda c: (sp.formats.write(c.model, p := c.folder / "out.jpc"), sp.formats.read(p)),
    }

    def build(self):
        rng, steps = np.random.default_rng(0), [sp.Binary(f"x{step}") for step in range(self.size)]
        rest = [sp.Bernoulli(steps[-1], p) for p in (0.2, 0.7)]
        for step in steps[-2::-1]:
            branches = [sp.Indicator(step, state) * rest[state] for state in (0, 1)]
            rest = [sp.Sum(branches, rng.dirichlet([2, 2])) for _ in range(2)]
        return sp.Circuit(rest[0], steps)


class Mixture(Suite):
    """One sum of so many products of five leaves, built by hand."""

    sizes = 2, 2000, 20_000
    jobs: ClassVar = {"build": lambda c: c.build()} | BATCHES | QUESTIONS | HANDLING | ALGEBRA
    del jobs["condition on an interval"]  # no leaf is a normal that is cut short

    def build(self):
        rng, variables = np.random.default_rng(0), [sp.Discrete("x0", WORDS), sp.Real("x1"), sp.Count("x2")]
        word, real, count, flag, size = variables = [*variables, sp.Binary("x3"), sp.Real("x4")]
        products = [
            sp.Categorical(word, rng.dirichlet(np.ones(5)))
            * sp.Normal(real, rng.normal(), 1)
            * sp.Poisson(count, rng.uniform(1, 9))
            * sp.Bernoulli(flag, rng.random())
            * sp.Gamma(size, rng.uniform(1, 9), 1)
            for _ in range(self.size)
        ]
        return sp.Circuit(sp.Sum(products, rng.dirichlet(np.ones(self.size))), variables)


class Bits(Suite):
    """An array of 1,000 rows by so many bits, under a hidden tree."""

    sizes = 5, 200, 2000
    jobs: ClassVar = {
        "log_prob": lambda c: c.model.log_prob(c.array),
        "log_prob one row": lambda c: c.model.log_prob(c.array[:1]),
        "log_prob one row of a frame": lambda c: c.model.log_prob(c.table[:1]),
        "impute": lambda c: c.model.impute(c.holes),
        "impute one row": lambda c: c.model.impute(c.holes[:1]),
        "impute a frame": BATCHES["impute"],
        "sample": BATCHES["sample"],
        "em": lambda c: learn.em(c.model, c.array, epochs=1),
        "hclt": lambda c: c.build(),
        "einsum": lambda c: structures.einsum(c.model.variables, units=8),
        "rat_spn": lambda c: structures.rat_spn(c.model.variables, repetitions=4),
        "module step": lambda c: c.module(c.tensor[:100]).sum().backward(),
        "module": lambda c: sp.nn.CircuitModule(c.model).to_circuit(),
    }
    jobs |= HANDLING | ALGEBRA | fitting("chow-liu", "random-cutset")

    def build(self):
        return structures.hclt([sp.Binary(name) for name in self.table], self.array, units=8)

    @cached_property
    def array(self):
        rng = np.random.default_rng(0)
        return np.logical_xor.accumulate(rng.random((1000, self.size)) < 0.2, axis=1).astype(np.int64)

    @cached_property
    def table(self):
        return pd.DataFrame(self.array).add_prefix("x")

    @cached_property
    def holes(self):
        return self.gaps.to_numpy(float)

    @cached_property
    def module(self):
        return sp.nn.CircuitModule(self.model)

    @cached_property
    def tensor(self):
        import torch

        return torch.tensor(self.array)


class Network(Suite):
    """A Bayesian network of so many variables, each with two of the five before it as parents."""

    sizes = 5, 200, 2000
    jobs: ClassVar = {
        "compile": lambda c: c.build(),
        "decompile": lambda c: bayesnet.decompile(c.model),
        "witnesses": lambda c: bayesnet.witnesses(c.network),
        "sample": lambda c: c.network.sample(1000, seed=0),
        "fit": lambda c: c.network.fit(c.table),
        "fit with gaps": lambda c: c.network.fit(c.gaps, epochs=2),
        "fit decompilable": lambda c: sp.fit(c.table, method="decompilable", order=list(c.table), effort="fast"),
        "d_separated": lambda c: c.network.d_separated("x0", f"x{c.size - 1}", "x2"),
        "intervene": lambda c: bayesnet.intervene(c.model, c.event),
        "causal_effect": lambda c: bayesnet.causal_effect(c.model, "x4", {"x2": 0}, {"x2": 1}),
        "do_calculus": lambda c: bayesnet.do_calculus(c.network, 2, "x4", "x2"),
        "sensitivity": lambda c: bayesnet.sensitivity(c.model, c.event, c.given)["x2"],
        "check_influences": lambda c: bayesnet.check_influences(c.network, [sp.Increases("x0", "x1")]),
        "condition_on_cutset": lambda c: bayesnet.condition_on_cutset(c.network, 1e9).marginals(c.given),
        "draw": lambda c: c.network.draw(c.folder / "out.svg"),
        "to and from networkx": lambda c: bayesnet.from_networkx(c.network.to_networkx()),
        "most_probable of all": lambda c: c.model.most_probable(given=c.given),
        "sumprod compile": lambda c: command("compile", c.bif, "-o", c.folder / "out.spc"),
        "sumprod decompile": lambda c: command("decompile", c.spc, "-o", c.folder / "out.bif"),
        "sumprod convert": lambda c: command("convert", c.bif, "-o", c.folder / "out.xdsl"),
    }
    jobs |= QUESTIONS | EXACT_MEASURES

    def build(self):
        return self.network.compile()

    @cached_property
    def network(self):
        rng, names = np.random.default_rng(0), [f"x{number}" for number in range(self.size)]
        parents = {x: rng.permutation(names[max(i - 5, 0) : i])[:2].tolist() for i, x in enumerate(names)}
        tables = {name: rng.dirichlet(np.ones(3), [3] * len(own)) for name, own in parents.items()}
        return bayesnet.BayesianNetwork([sp.Discrete(name, 3) for name in names], parents, tables)

    @cached_property
    def bif(self):
        return self.kept("network.bif", self.network.save)


class Sequences(Suite):
    """So many sequences of 20 tokens, under a hidden Markov model of 16 states."""

    sizes = 1, 5000, 50_000
    jobs: ClassVar = {
        "log_prob": lambda c: c.hmm.log_prob(c.tokens),
        "log_prob of lists": lambda c: c.hmm.log_prob(c.lists),
        "posteriors": lambda c: c.hmm.posteriors(c.tokens),
        "viterbi": lambda c: c.hmm.viterbi(c.tokens),
        "sample": lambda c: c.hmm.sample(c.size, 20, seed=0),
        "baum_welch": lambda c: learn.baum_welch(c.hmm, c.tokens, epochs=1),
    }
    hmm = structures.HMM.random(16, 100)

    @cached_property
    def tokens(self):
        return self.hmm.sample(self.size, 20, seed=0)

    @cached_property
    def lists(self):
        return self.tokens.tolist()


SUITES = {suite.__name__.lower(): suite for suite in Suite.__subclasses__()}
