"""The circuits in tests/models, which between them use all that the `.spc` format can hold."""

import numpy as np

import sumprod as sp
from sumprod import leaves
from sumprod.data.grids import Listed, Steps
from sumprod.data.rules import Effect, Exclusion, LinearRule, OneHot, Strata
from sumprod.data.schema import Schema
from sumprod.data.variables import ABSENT, NOT_APPLICABLE
from sumprod.graph.assembler import Assembler, View

TABLE = np.array([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]])
DENSE = np.array([[0.1, 0.2, 0.3, 0.4], [0.25, 0.0, 0.5, 0.25], [0.7, 0.1, 0.1, 0.1]])
NOTES = {"method": "by hand", "nested": {"größe": [1, 2.5, None, True]}}


def vector_nodes():
    """Return a circuit with every kind of node, map and tie, and with the leaves and variables that take settings."""
    variables = [
        sp.Discrete("a", ["x", "y", "z"]),
        sp.Discrete("b", 3),
        sp.Discrete("c", 4),
        sp.Real("tails"),
        sp.Real("bent"),
        sp.Integer("whole", rounds=True),
        sp.Date("moment", "s", "Europe/Paris"),
    ]
    assembler = Assembler(Schema(variables, ["id"]))
    tied = assembler.block(TABLE)
    a, b = (assembler.input(position, leaves.Categorical(), tied) for position in (0, 1))
    pairs = assembler.dense(assembler.product([View(a, ((2, 1), (2, 0))), View(b, ((2, 0), (2, 1)))]), DENSE)
    terms = assembler.product([pairs, assembler.indicators(2, 1, 3), assembler.constants([1.0, 2.0, 5.0])])
    shared = assembler.sum([View(terms, ((2, 1),)), View(terms, ((2, 1),), 1)], [0.4, 0.6])
    bent = leaves.Spline(2).like_normal(10.0, 2.0)
    bent[6] = -3.0
    tails = leaves.Histogram((-np.inf, 0, 0, 2, np.inf), (1, 0, 0, -0.5))
    assembler.product(
        [
            assembler.sum([View(shared, (), 0), View(shared, (), 1)], None),
            assembler.input(3, tails, [0.1, 0.2, 0.3, 0.4]),
            assembler.input(4, leaves.Spline(2), bent),
            assembler.input(5, leaves.Ramp(whole=True), [-1, 1, np.log(2)]),
            assembler.input(6, leaves.Ramp(whole=True), [0, 7199, 0]),
        ]
    )
    return sp.Circuit.from_graph(*assembler.finish(), NOTES)


def grids_and_rules():
    """Return a circuit with each kind of grid and of rule, and with variables that apply only to some rows."""
    variables = [
        sp.Real("start", grid=Steps(0.5, 0.25)),
        sp.Real("end", grid=Listed((1.0, 2.0, 10.0))),
        sp.Count("births", optional=True),
        sp.Discrete("cause", ["heart", NOT_APPLICABLE]),
        sp.Binary("red"),
        sp.Binary("blue"),
    ]
    strata = Strata((Effect("red", (0.0, 1.0), (-1.0, 1.0)),), (0.0,), ((0.0, 0.25), (0.25, 0.5)))
    rules = [
        LinearRule("start <= end", ("end", "start"), (1.0, -1.0), 0.0, ">=", 0.0, (-1.0, 0.5), (0.0, 0.5), strata),
        Exclusion("births <= 1", ("births",), ((2.0,),), ((np.inf,),), is_declared=True),
        OneHot("at most one of red and blue is 1", ("red", "blue"), False),
    ]
    assembler = Assembler(Schema(variables, rules=rules))
    births = leaves.Histogram((ABSENT, ABSENT + 1, 0, 2), (0, -1, 0), whole=True)
    assembler.product(
        [
            assembler.input(0, leaves.Histogram((0, 4), whole=True), [1.0]),
            assembler.input(1, leaves.Histogram((0, 1, 3), whole=True), [0.2, 0.8]),
            assembler.input(2, births, [0.4, 0.0, 0.6]),
            *(assembler.input(p, leaves.Categorical(), [1 - one, one]) for p, one in ((3, 0.7), (4, 0.5), (5, 0))),
        ]
    )
    return sp.Circuit.from_graph(*assembler.finish())
