"""Normal distributions bent by invertible splines: the leaves of flow circuits (Sidheekh et al. 2023)."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, starts_of
from sumprod.errors import InputError
from sumprod.jit import kernel
from sumprod.leaves.continuous import Normal
from sumprod.leaves.family import Distribution

BOUND = 4.0  # a spline is the identity from this many scales on
LEAST_SLOPE = 1e-3

_NORMAL = Normal()
_STANDARD = np.array([0.0, 1.0])
_LEAVES_AT_ONCE = 128
_HALVINGS = 45

# A piece can be steep only near its ends, so the points at which it is searched and integrated crowd toward them.
_STEPS = np.linspace(-2.8, 2.8, 225)
_POINTS = 1 / (1 + np.exp(-6 * np.sinh(_STEPS)))
_WEIGHTS = _POINTS * _POINTS[::-1] * 6 * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])


@dataclass(frozen=True)
class Spline(Distribution):
    """The density φ(g(x))·g'(x), where φ is the standard normal and g rises.

    g standardises x, applies a rational-quadratic spline of `bins` pieces (Durkan et al. 2019), and standardises again;
    several numbers of bins chain several splines. The parameters are a location and a scale, and then for each spline
    its unconstrained widths, heights and inner slopes, and the next location and scale. There may be several peaks.

    >>> import sumprod as sp
    >>> parameters = Spline(2).like_normal(10.0, 2.0)
    >>> parameters[6] = -3.0  # a low slope at the middle knot digs a valley there
    >>> model = sp.Circuit(sp.Leaf(sp.Real("x"), Spline(2), parameters))
    >>> round(model.cdf("x", 10), 4), model.prob({"x": 10}) < model.prob({"x": 11})
    (0.5, True)
    """

    bins: Any = 8  # kept as a tuple
    requirement = "scales above 0"

    def __post_init__(self) -> None:
        bins = tuple(self.bins) if isinstance(self.bins, list | tuple) else (self.bins,)
        if not bins or not all(isinstance(count, int | np.integer) and 2 <= count <= 1024 for count in bins):
            raise InputError(f"A spline has from 2 to 1,024 bins, not {self.bins!r}.")
        object.__setattr__(self, "bins", tuple(map(int, bins)))

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        shapes = (["width"] * count + ["height"] * count + ["slope"] * (count - 1) for count in self.bins)
        return ("location", "scale", *(name for shape in shapes for name in (*shape, "location", "scale")))

    @property
    def links(self) -> list[str]:
        """How gradient training moves each parameter."""
        return ["location", *("positive" if name == "scale" else "free" for name in self.names[1:])]

    @cached_property
    def locations(self) -> Integers:
        """Where each location is among the parameters. Its scale follows it, and then any spline."""
        return starts_of([3 * count + 1 for count in self.bins])

    def like_normal(self, mean: Any, std: Any) -> Floats:
        """Return the parameters whose splines are straight, which gives a normal distribution."""
        parameters = np.zeros((len(self.names), *np.shape(mean)))
        parameters[self.locations + 1] = 1.0
        parameters[0], parameters[1] = mean, std
        return parameters

    def mirrored(self, parameters: Floats) -> Floats:
        """Return the parameters of the distribution of −X."""
        result = parameters.copy()
        result[self.locations] *= -1
        for start, count in zip(self.locations + 2, self.bins, strict=False):
            for part in np.split(result[start : start + 3 * count - 1], [count, 2 * count]):
                part[:] = part[::-1].copy()
        return result

    def is_valid(self, parameters: Floats) -> Flags:
        return np.logical_and.reduce(_NORMAL.is_valid(parameters[[self.locations, self.locations + 1]]))

    def ends(self, parameters: Floats) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def log_density(self, x: Floats, parameters: Floats) -> Floats:
        return _Chain(self, parameters).log_density(x)

    def log_mass(self, low: Any, high: Any, parameters: Floats) -> Floats:
        chain = _Chain(self, parameters)
        return _NORMAL.log_mass(chain.forward(low)[0], chain.forward(high)[0], _STANDARD)

    def draw(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return _Chain(self, parameters).inverse(rng.standard_normal(parameters.shape[1:]))

    def draw_within(self, low: Floats, high: Floats, parameters: Floats, rng: np.random.Generator) -> Floats:
        chain = _Chain(self, parameters)
        z = _NORMAL.draw_within(chain.forward(low)[0], chain.forward(high)[0], _STANDARD, rng)
        return np.clip(chain.inverse(z), low, high)

    def moments(self, low: Any, high: Any, parameters: Floats) -> tuple[Floats, Floats]:
        """The tails are normal, and each smooth piece between them is integrated by a double-exponential rule."""
        offsets, variances = self._by_parts(_moments, low, high, parameters)
        return parameters[0] + parameters[1] * offsets, parameters[1] ** 2 * variances

    def mode(self, parameters: Floats) -> Floats:
        return self.mode_within(-np.inf, np.inf, parameters)

    def log_peak(self, parameters: Floats) -> Floats:
        """Return an upper bound, which is all that the underflow guard needs, and which takes no search."""
        chain = _Chain(self, parameters.reshape(len(parameters), -1))
        *earlier, last = map(_log_steepest, chain.knots)
        outputs = np.pad(chain.knots[-1][:, 1].T, ((1, 1), (0, 0)), constant_values=((-np.inf, np.inf), (0, 0)))
        z = (outputs - chain.locations[-1]) / chain.scales[-1]
        logs = (last + _NORMAL.log_density(np.clip(0.0, z[:-1], z[1:]), _STANDARD)).max(axis=0)
        logs += sum(layer.max(axis=0) for layer in earlier) - np.log(chain.scales).sum(axis=0)
        return logs.reshape(parameters.shape[1:])

    def mode_within(self, low: Any, high: Any, parameters: Floats) -> Floats:
        """Return where the density is highest from `low` to `high`, by climbing every peak of every smooth piece."""
        return np.clip(parameters[0] + parameters[1] * self._by_parts(_mode, low, high, parameters)[0], low, high)

    def _by_parts(self, answer: Any, low: Any, high: Any, parameters: Floats) -> Floats:
        """Answer a question about leaves moved to location 0 and scale 1, for a few distinct ones at a time."""
        with np.errstate(over="ignore"):
            ends = [(end - parameters[0]) / parameters[1] for end in (low, high)]
        columns = np.array(np.broadcast_arrays(*ends, 0.0, 1.0, *parameters[2:]))
        flat, copies = np.unique(columns.reshape(len(columns), -1), axis=1, return_inverse=True)
        parts = np.split(flat, range(_LEAVES_AT_ONCE, flat.shape[1], _LEAVES_AT_ONCE), axis=1)
        answers = np.concatenate([answer(self, part[0], part[1], part[2:]) for part in parts], axis=1)
        return answers[:, copies.reshape(columns.shape[1:])]


class _Chain:
    """The maps g of some leaves."""

    def __init__(self, family: Spline, parameters: Floats) -> None:
        starts = family.locations
        flat = parameters.reshape(len(parameters), -1)
        self.locations, self.scales = parameters[starts], parameters[starts + 1]
        self.knots = [_knots(flat[start + 2 : stop].copy()) for start, stop in pairwise(starts)]
        self.leaves = np.arange(flat.shape[1], dtype=np.int32).reshape(parameters.shape[1:])

    @np.errstate(over="ignore")
    def forward(self, x: Any) -> tuple[Floats, Floats]:
        """Return g(x), and the product of the slopes of the splines."""
        z = np.array((x - self.locations[0]) / self.scales[0], order="C", copy=None)
        slopes = np.ones(z.shape)
        leaves = self._leaves_of(z)
        for knots, location, scale in zip(self.knots, self.locations[1:], self.scales[1:], strict=True):
            _bend(z.reshape(-1), slopes.reshape(-1), leaves, knots, False)
            z -= location
            z /= scale
        return z, slopes

    def inverse(self, z: Any, splines: int | None = None) -> Floats:
        """Return the x that becomes z after some number of splines, by default all, and the scaling after them."""
        last = len(self.knots) if splines is None else splines
        x = np.array(self.locations[last] + self.scales[last] * z, order="C", copy=None)
        leaves = self._leaves_of(x)
        for number in reversed(range(last)):
            _bend(x.reshape(-1), np.empty(0), leaves, self.knots[number], True)
            x *= self.scales[number]
            x += self.locations[number]
        return x

    @np.errstate(over="ignore")
    def log_density(self, x: Any) -> Floats:
        """Return ln φ(g(x)) + ln g'(x)."""
        z, logs = self.forward(x)
        np.log(logs, out=logs)
        logs -= np.log(self.scales).sum(axis=0) + 0.5 * math.log(math.tau)
        z *= z
        z *= 0.5
        logs -= z
        return logs

    def pieces(self) -> tuple[Floats, Floats]:
        """Return the rising ends of the smooth pieces of each leaf, and the normal distribution beyond them.

        They are also cut where g(x) is a small multiple of 3, so that none hides a narrow bell.
        """
        cuts = [self.inverse(knots[:, 0].T, number) for number, knots in enumerate(self.knots)]
        cuts.append(self.inverse(np.arange(-9.0, 10.0, 3.0)[:, None]))
        scales = np.cumprod(self.scales, axis=0)
        mean = self.locations[0] + (self.locations[1:] * scales[:-1]).sum(axis=0)
        return np.sort(np.concatenate(cuts), axis=0), np.array([mean, scales[-1]])

    def _leaves_of(self, values: Floats) -> Integers:
        return np.full(values.shape, self.leaves).reshape(-1)


@kernel
def _knots(shapes: Floats) -> Floats:
    """Return the inputs, outputs and slopes at the knots, by leaf. The numbers are squashed as zuko squashes them."""
    count = (len(shapes) + 1) // 3
    reach = -math.log(LEAST_SLOPE)
    knots = np.empty((shapes.shape[1], 3, count + 1))
    for leaf in range(len(knots)):
        for axis in range(2):
            total = knots[leaf, axis, 0] = 0.0
            for piece in range(count):
                size = shapes[axis * count + piece, leaf]
                total = knots[leaf, axis, piece + 1] = total + math.exp(size / (1 + 2 * abs(size / reach)))
            for knot in range(count + 1):
                knots[leaf, axis, knot] = BOUND * (2 * knots[leaf, axis, knot] / total - 1)
        knots[leaf, 2, 0] = knots[leaf, 2, count] = 1.0
        for knot in range(1, count):
            slope = shapes[2 * count + knot - 1, leaf]
            knots[leaf, 2, knot] = math.exp(slope / (1 + abs(slope / reach)))
    return knots


def _log_steepest(knots: Floats) -> Floats:
    """Return a bound on the log-slope of the lower tail, each piece and the upper tail, by leaf."""
    inputs, outputs, slopes = knots.transpose(1, 2, 0)
    chords = np.diff(outputs, axis=0) / np.diff(inputs, axis=0)
    first = slopes[:-1]
    last = slopes[1:]
    shares = np.maximum(4 * chords / (2 * chords + first + last), 1.0)
    return np.pad(np.log(shares**2 * np.maximum(chords, np.maximum(first, last))), ((1, 1), (0, 0)))


@kernel
def _bend(values: Floats, slopes: Floats, leaves: Integers, knots: Floats, inverse: bool) -> None:
    """Apply each value's spline in place and multiply by its slope, or apply its inverse."""
    for place in range(len(values)):
        value = values[place]
        leaf = leaves[place]
        piece = 0
        if not -BOUND < value < BOUND:
            continue
        for knot in range(1, knots.shape[2] - 1):
            piece += knots[leaf, int(inverse), knot] < value
        left = knots[leaf, 0, piece]
        bottom = knots[leaf, 1, piece]
        first = knots[leaf, 2, piece]
        width = knots[leaf, 0, piece + 1] - left
        height = knots[leaf, 1, piece + 1] - bottom
        last = knots[leaf, 2, piece + 1]
        chord = height / width
        if inverse:  # with the odds r = t / (1 − t), the odds of the output are (chord·r² + first·r) / (last·r + chord)
            below = (value - bottom) / height
            above = 1 - below
            linear = first * above - last * below
            root = abs(linear) + math.sqrt(linear**2 + 4 * chord**2 * above * below)
            t = 2 * chord * below / (2 * chord * below + root) if linear > 0 else root / (root + 2 * chord * above)
            values[place] = left + width * t
        else:
            t = (value - left) / width
            both = t * (1 - t)
            share = 1 / (chord + (first + last - 2 * chord) * both)
            values[place] = bottom + height * (chord * t * t + first * both) * share
            slopes[place] *= (chord * share) ** 2 * (2 * chord * both + first * (1 - t) ** 2 + last * t * t)


@np.errstate(all="ignore")
def _moments(family: Spline, low: Floats, high: Floats, parameters: Floats) -> Floats:
    chain = _Chain(family, parameters)
    cuts, normal = chain.pieces()
    tails = np.array([low, np.maximum(low, cuts[-1])]), np.array([np.minimum(high, cuts[0]), high])
    cuts = np.clip(cuts, low, high)
    widths = np.diff(cuts, axis=0)
    x = np.concatenate(cuts[:-1] + widths * _POINTS[:, None, None])
    logs = chain.log_density(x) + np.concatenate(np.log(widths * _WEIGHTS[:, None, None]))
    logs = np.concatenate([logs, _NORMAL.log_mass(*tails, normal)])
    shares = np.exp(logs - logs.max(axis=0))
    shares /= shares.sum(axis=0)
    means, variances = (np.where(shares[-2:] > 0, moment, 0.0) for moment in _NORMAL.moments(*tails, normal))
    x = np.concatenate([x, means])
    mean = (shares * x).sum(axis=0)
    return np.array([mean, (shares * (x - mean) ** 2).sum(axis=0) + (shares[-2:] * variances).sum(axis=0)])


def _mode(family: Spline, low: Floats, high: Floats, parameters: Floats) -> Floats:
    chain = _Chain(family, parameters)
    cuts = np.clip(chain.pieces()[0], low, high)  # the normal tails fall away from the outermost cuts
    points = np.concatenate([[0.0], _POINTS[36:-36:2]])[:, None]
    x = np.concatenate([*(cuts[:-1, None] + np.diff(cuts, axis=0)[:, None] * points), cuts[-1:]])
    logs = np.pad(chain.log_density(x), ((1, 1), (0, 0)), constant_values=-np.inf)
    is_peak = (logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:])
    is_peak[0] |= ~is_peak.any(axis=0)
    place, leaf = is_peak.nonzero()
    # Where pieces are empty a point repeats, so its upper neighbour is the next point that is larger.
    upper = np.minimum.accumulate(np.where(x[1:] > x[:-1], x[1:], x[-1])[::-1], axis=0)[::-1]
    best = x[place, leaf]
    peaks = _Chain(family, parameters[:, leaf])
    below = x[np.maximum(place - 1, 0), leaf]
    above = upper[np.minimum(place, len(upper) - 1), leaf]
    for _ in range(_HALVINGS):
        tried = np.array([best, (below + best) / 2, (best + above) / 2])
        heights = peaks.log_density(tried)
        winner = heights.argmax(axis=0)
        below = np.choose(winner, [tried[1], below, best])
        above = np.choose(winner, [tried[2], best, above])
        best = np.choose(winner, tried)
    order = np.lexsort([-heights.max(axis=0), leaf])
    return best[order[np.searchsorted(leaf[order], np.arange(len(low)))]][None]
