"""Small SVG charts of one variable under a model and in the data, for pages that need no plotting library."""

import math
from html import escape

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.variables import Date, Discrete, Variable
from sumprod.explain.distributions import DATA_COLOUR, MODEL_COLOUR, bin_shares, state_shares
from sumprod.explain.rules import value_text
from sumprod.wording import clipped

_WIDTH, _HEIGHT, _BAR, _LABELS = 240, 84, 20, 92  # in pixels


def chart(model: Circuit, variable: Variable, observed: Floats) -> str:
    """Return a chart with the data in grey and the model in blue."""
    if isinstance(variable, Discrete):
        labels, masses, shares = state_shares(model, variable, observed)
        height, marks = _BAR * len(labels), _bars(labels, masses, shares)
    else:
        height, marks = _HEIGHT + 18, _steps(variable, *bin_shares(model, variable, observed))
    return f'<svg role="img" width="{_WIDTH}" height="{height}" font-size="11">{"".join(marks)}</svg>'


def _bars(labels: list[str], masses: Floats, shares: Floats) -> list[str]:
    scale, marks = (_WIDTH - _LABELS - 36) / max(masses.max(), shares.max()), []
    for place, (label, mass, share) in enumerate(zip(labels, masses, shares, strict=True)):
        top = place * _BAR
        marks += [
            f"<g><title>{escape(label)}: model {mass:.1%}, data {share:.1%}</title>",
            _text(_LABELS - 6, top + 14, clipped(label, 13), "end"),
            f'<rect x="{_LABELS}" y="{top + 2}" width="{share * scale:.1f}" height="16" fill="{DATA_COLOUR}"/>',
            f'<rect x="{_LABELS}" y="{top + 7}" width="{mass * scale:.1f}" height="6" fill="{MODEL_COLOUR}"/>',
            _text(_LABELS + max(mass, share) * scale + 4, top + 14, f"{mass:.0%}", "start"),
            "</g>",
        ]
    return marks


def _steps(variable: Variable, edges: Floats, masses: Floats, shares: Floats) -> list[str]:
    def across(positions: Floats) -> Floats:
        return (positions - edges[0]) / (edges[-1] - edges[0]) * _WIDTH

    def outline(values: Floats) -> str:
        heights = _HEIGHT - values / max(masses.max(), shares.max(), 1e-300) * (_HEIGHT - 2)
        return "".join(f"V{y:.1f}H{x:.1f}" for y, x in zip(heights, across(edges[1:]), strict=True))

    marks = [
        f'<path d="M0,{_HEIGHT}{outline(shares)}V{_HEIGHT}" fill="{DATA_COLOUR}"/>',
        f'<path d="M0,{_HEIGHT}{outline(masses)}V{_HEIGHT}" fill="none" stroke="{MODEL_COLOUR}" stroke-width="1.6"/>',
    ]
    ticks = _ticks(variable, edges[0], edges[-1])
    for tick, x in zip(ticks, across(ticks), strict=True):
        label = value_text(variable.value_at(tick))
        marks.append(f'<path d="M{x:.1f},{_HEIGHT}v4" stroke="#5b6b7b"/>')
        marks.append(_text(np.clip(x, 3.2 * len(label), _WIDTH - 3.2 * len(label)), _HEIGHT + 15, label, "middle"))
    return marks


def _ticks(variable: Variable, low: float, high: float) -> Floats:
    """Return a few round places between two ends; two for dates, whose labels are long."""
    if isinstance(variable, Date):
        return np.unique([math.ceil(low), math.floor(high)]).astype(float)
    least = max((high - low) / 5, float(variable.whole))
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1, dtype=float) * step


def _text(x: float, y: float, label: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(label)}</text>'
