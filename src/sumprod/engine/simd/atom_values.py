"""The values that evidence gives to atoms, for one tile of rows."""

from typing import Any

from sumprod.engine.inputs import (
    COEFFICIENTS,
    CURVE_COEFFICIENTS,
    CURVE_FEATURES,
    CURVES,
    FEATURE,
    FORM,
    STATES,
    Inputs,
)
from sumprod.engine.simd.lanes import Lanes, Memory, Number, like_buffer, primitive, tidy
from sumprod.engine.simd.vectors import Vector, Wide
from sumprod.jit import helper


@helper
def atom_value(inputs: Inputs, buffer: Any, channel: int, place: int, start: int) -> Number:
    """Return the value of the atom at a place in a channel, for the tile of rows from `start`."""
    form = inputs.channels[channel, FORM]
    feature = inputs.channels[channel, FEATURE]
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
    """Return the value of one atom of a CURVES channel: exp(h + a + b·f + c·(g − m) + d·(g − m)²), or 1 if missing."""
    f, g, h = (_feature(lanes, features, feature, start, skip) for skip in range(CURVE_FEATURES))
    a, b, c, d, m = (
        Vector.load(table.builder, table.at(row, row.type(column)), 1) for column in range(CURVE_COEFFICIENTS)
    )
    centred = g - m
    log_density = h + a + f * b + centred * (centred * d + c)
    return lanes.convert(Wide.exp(h.constant(0).where(h.is_nan(), log_density)))


@primitive(like_buffer)
def _given_value(lanes: Lanes, buffer: Memory, features: Memory, feature: Any, start: Any) -> Number:
    """Return the value of one atom of a GIVEN channel."""
    return lanes.convert(Wide.exp(_feature(lanes, features, feature, start)))
