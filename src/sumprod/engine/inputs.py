"""How evidence enters a kernel, and the primitives that turn it into the values of atoms."""

from typing import Any, NamedTuple

from sumprod.arrays import Floats, Integers
from sumprod.engine.lanes import Lanes, Memory, Number, like_buffer, primitive, tidy
from sumprod.engine.vectors import Vector, Wide
from sumprod.jit import helper

STATES, CURVES, GIVEN = range(3)  # the forms of a channel
FORM, FEATURE, COEFFICIENTS = range(3)  # the columns of `Inputs.channels`


class Inputs(NamedTuple):
    """The evidence for some rows. A *channel* is a run of atoms of one variable that read their features in one form:

    - STATES: one feature, which is the position of the atom that holds, -1 for none of them, or NaN for all.
    - CURVES: the three features of a `LogQuadratic` family, combined with a row of coefficients for each atom.
    - GIVEN: one feature for each atom, which is its log-value.
    """

    features: Floats  # features by rows
    channels: Integers  # for each channel: its form, its first feature, and its first row of coefficients
    coefficients: Floats


@helper
def atom_value(inputs: Inputs, buffer: Any, channel: int, place: int, start: int) -> Number:
    """Return the value of the atom at a place in a channel, for the tile of rows from `start`."""
    form, feature = inputs.channels[channel, FORM], inputs.channels[channel, FEATURE]
    if form == STATES:
        value = _state_value(buffer, inputs.features, feature, start, float(place))
    elif form == CURVES:
        row = inputs.channels[channel, COEFFICIENTS] + place
        value = _curve_value(buffer, inputs.features, feature, start, inputs.coefficients, row)
    else:
        value = _given_value(buffer, inputs.features, feature + place, start)
    return tidy(value)


def _feature(lanes: Lanes, features: Memory, feature: Any, start: Any, skip: int = 0) -> Vector:
    builder = features.builder
    return Vector.load(builder, features.at(builder.add(feature, feature.type(skip)), start), lanes.count)


@primitive(like_buffer)
def _state_value(lanes: Lanes, buffer: Memory, features: Memory, feature: Any, start: Any, state: Vector) -> Number:
    """Return the value of one atom of a STATES channel."""
    states = _feature(lanes, features, feature, start)
    value = states.constant(0).where(states.differs(state), 1).resized(lanes.bits)
    return Wide(value, value.constant(0)) if lanes.wide else value


@primitive(like_buffer)
def _curve_value(
    lanes: Lanes, buffer: Memory, features: Memory, feature: Any, start: Any, table: Memory, row: Any
) -> Number:
    """Return the value of one atom of a CURVES channel."""
    f, g, h = (_feature(lanes, features, feature, start, skip) for skip in range(3))
    a, b, c, d, m = (Vector.load(table.builder, table.at(row, row.type(column)), 1) for column in range(5))
    z = g - m
    return lanes.convert(Wide.exp(h.constant(0).where(h.is_nan(), h + a + f * b + z * (z * d + c))))


@primitive(like_buffer)
def _given_value(lanes: Lanes, buffer: Memory, features: Memory, feature: Any, start: Any) -> Number:
    """Return the value of one atom of a GIVEN channel."""
    return lanes.convert(Wide.exp(_feature(lanes, features, feature, start)))
