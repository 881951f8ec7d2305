"""The methods of `fit` that choose a deep structure and train it by EM until held-out rows stop gaining."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Count, Discrete, Integer, State, Variable
from sumprod.engine.counts import expected_counts
from sumprod.errors import InputError, require_known
from sumprod.learn.binned import Binned
from sumprod.learn.job import Job
from sumprod.learn.parameters.expectation_maximization import em_on_samples, mean_log_likelihood
from sumprod.learn.parameters.loop import Schedule, run_epochs
from sumprod.learn.parameters.m_step import updated_parameters
from sumprod.learn.training import Sample
from sumprod.queries.devices import device_support
from sumprod.structures import HMM, einsum

_STRUCTURE_OPTIONS = ("units", "repetitions", "depth", "regions", "layer", "shape", "target", "tie_leaves", "precision")
_TRAINING_OPTIONS = ("epochs", "batch_size", "step_size", "pseudocount", "patience", "checkpoint")
_COMMON_OPTIONS = (*_TRAINING_OPTIONS, "device", "bins")
_STARTING_ROWS = 20_000  # that the tree and the first leaves are estimated from
_LEAF_PSEUDOCOUNT, _SMOOTHING = 0.3, 0.5


class _Budget(NamedTuple):
    """What an effort may spend."""

    units: int
    repetitions: int  # of a RAT-SPN
    epochs: int


_BUDGETS = {"fast": _Budget(8, 8, 15), "normal": _Budget(16, 16, 40), "best": _Budget(32, 32, 100)}


def hidden_tree(job: Job, **options: Any) -> Circuit:
    """Return a hidden Chow-Liu tree."""
    return _trained(job, {"regions": "chow-liu", "layer": "cp-transposed", "units": _units(job), **options})


def einsum_network(job: Job, **options: Any) -> Circuit:
    """Return an einsum network, by default of CP layers on several random trees."""
    repetitions = _BUDGETS[job.effort].repetitions // 4 if options.get("regions", "random-tree") == "random-tree" else 1
    return _trained(job, {"units": _units(job), "repetitions": repetitions, **options})


def random_tensorised(job: Job, **options: Any) -> Circuit:
    """Return a RAT-SPN."""
    sizes = {"units": _units(job) // 2, "repetitions": _BUDGETS[job.effort].repetitions}
    # Larger steps would starve most repetitions of rows before they had learned anything.
    return _trained(job, {"layer": "tucker", "depth": 2, "step_size": (0.5, 0.05), **sizes, **options})


def hidden_chain(job: Job, **options: Any) -> Circuit:
    """Return the circuit of a hidden Markov model whose steps are the columns, with the tokens of all as states."""
    require_known(options, ["units", *_COMMON_OPTIONS])
    (train, held_out), schema = job.split(0.1), job.data.schema
    own = [_tokens(variable, cells) for variable, cells in zip(schema.variables, job.data.sample.cells, strict=True)]
    tokens = sorted({token for listed in own for token in listed}, key=lambda token: (isinstance(token, str), token))
    steps = Schema([Discrete(name, tokens) for name in schema.names], schema.left_out)

    def recoded(sample: Sample) -> Sample:
        return Sample.of(schema.to_frame(sample.cells), steps, sample.weights, unknown="missing")

    options = {"units": _units(job), **options}
    chain = HMM.random(options["units"], len(tokens), job.rng).to_circuit(len(steps))
    start = Circuit.from_graph(replace(chain.graph, schema=steps), chain.parameters)
    schedule = _schedule(job, train, {"pseudocount": 0.5 / max(options["units"], len(tokens)), **options})
    judged = None if held_out is None else recoded(held_out)
    return em_on_samples(start, recoded(train.sample), judged, schedule, device=options.get("device", "cpu"))


def _tokens(variable: Variable, cells: Floats) -> Sequence[State]:
    if isinstance(variable, Discrete):
        return variable.states
    if not isinstance(variable, Count | Integer):
        raise InputError(f"An HMM needs text or whole numbers in every column, and {variable.name} has neither.")
    return np.unique(cells[~np.isnan(cells)]).astype(np.int64).tolist()


def _units(job: Job) -> int:
    """Return the effort's units, or fewer where the rows could not fill a matrix of that width."""
    return int(np.clip(math.sqrt(job.data.sample.weights.sum()) / 2, 4, _BUDGETS[job.effort].units))


def _schedule(job: Job, train: Binned, options: dict[str, Any]) -> Schedule:
    def report(epoch: int, _: float) -> None:
        job.report(epoch / training["epochs"])

    training: dict[str, Any] = {
        "epochs": _BUDGETS[job.effort].epochs,
        "batch_size": max(len(train.codes) // 24, 512),
        "step_size": (0.9, 0.2),
        "pseudocount": 0.5 / options["units"],  # half a row for each unit, however many weights it has
        "patience": 10,
        **{name: value for name, value in options.items() if name in _TRAINING_OPTIONS},
    }
    return Schedule(**training, seed=job.rng, on_epoch=report)


def _trained(job: Job, options: dict[str, Any]) -> Circuit:
    require_known(options, [*_STRUCTURE_OPTIONS, *_COMMON_OPTIONS])
    train, held_out = job.split(0.1)
    structure = {name: value for name, value in options.items() if name in _STRUCTURE_OPTIONS}
    families = dict(zip(train.schema.names, train.families, strict=True))
    start = einsum(train.schema, seed=job.rng, rows=_starting_rows(train, job.rng), leaves=families, **structure)
    schedule, device = _schedule(job, train, options), options.get("device", "cpu")
    if train.is_ordered.any() and not options.get("tie_leaves"):
        score = None if held_out is None else partial(mean_log_likelihood, sample=held_out, device=device)
        sample = train.sample.evened(schedule.batch_size)
        begin = partial(_Smoothing, data=train, sample=sample, pseudocount=schedule.pseudocount, device=device)
        model = run_epochs(start, len(sample.weights), schedule, begin, score, [*sample, *(held_out or ())])
    else:
        model = em_on_samples(start, train.sample, held_out, schedule, device=device)
    sizes = {name: int(options[name]) for name in ("units", "repetitions") if name in options}
    return model.with_parameters(model.parameters, {**model.notes, "settings": sizes})


def _starting_rows(data: Binned, rng: np.random.Generator) -> Any:
    cells, weights = data.sample
    if data.is_weighted or len(weights) > _STARTING_ROWS:
        cells = cells[:, rng.choice(len(weights), _STARTING_ROWS, p=weights / weights.sum())]
    return data.schema.to_frame(cells)


class _Smoothing:
    """The steps of EM for a table with numeric columns, whose leaves share their counts among neighbouring bins."""

    def __init__(self, start: Circuit, data: Binned, sample: Sample, pseudocount: float, device: str) -> None:
        self.count = (
            expected_counts if device == "cpu" else device_support().Resident(start.evaluator, device).expected_counts
        )
        self.current, self.data, self.sample, self.pseudocount, graph = start, data, sample, pseudocount, start.graph
        groups = (group for group in graph.leaf_groups if data.is_ordered[group.variable])
        self.places = [(position, graph.parameter_index(nodes).T) for position, _, nodes in groups]

    def step(self, rows: Integers | None, size: float) -> float:
        old, sample = self.current, self.sample
        batch = sample if rows is None else sample.take(rows)
        share = batch.weights.sum() / sample.weights.sum()
        logs, counts = self.count(old.evaluator, *batch)
        floors = np.ones(len(old.schema))
        parameters = updated_parameters(old.evaluator, counts, self.pseudocount * share, size, floors)
        for position, index in self.places:
            masses = self.data.leaf_masses(position, counts.weights[index] / share, _LEAF_PSEUDOCOUNT, _SMOOTHING)
            parameters[index] = size * masses + (1 - size) * old.parameters[index]
        self.current = old.with_parameters(parameters)
        return float(logs @ batch.weights / sample.weights.sum())

    def model(self) -> Circuit:
        return self.current
