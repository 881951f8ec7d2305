"""A picture of each variable's distribution under a model, beside the data."""

import math
import warnings
from typing import TYPE_CHECKING

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit, Names
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Date, Discrete, Unknown, Variable
from sumprod.errors import InputError, LimitError, MissingExtraError, SumprodWarning
from sumprod.files import PathLike, as_path, replacing
from sumprod.wording import clipped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")
_DEFAULT_PANELS, _MAX_PANELS = 36, 400
_MAX_BARS, _MAX_LABEL = 12, 28
_BINS = 40
MODEL_COLOUR, DATA_COLOUR = "#1f6fb2", "#c4c4c4"


def plot_distributions(
    model: Circuit,
    table: Table | None = None,
    *,
    variables: Names | None = None,
    path: PathLike | None = None,
    unknown: Unknown = "error",
) -> "Figure":
    """Return a Matplotlib figure of each variable's marginal distribution, and of its observed cells in `table`.

    It shows `variables`, by default the first 36, and is saved as `path` if that is given: PNG, SVG or PDF.
    """
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise MissingExtraError("Plots need Matplotlib: pip install 'sumprod[plot]'.") from None
    if path is not None and as_path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot write {path}: a picture's name ends in .png, .svg or .pdf.")
    positions = _positions(model, variables)
    cells = np.empty((len(model.variables), 0)) if table is None else Rows(table, model.schema, unknown).cells()
    across = math.ceil(math.sqrt(len(positions)))
    down = math.ceil(len(positions) / across)
    figure = Figure(figsize=(4 * across, 2.8 * down + 0.3), layout="constrained")
    for number, position in enumerate(positions, 1):
        axes, variable = figure.add_subplot(down, across, number), model.variables[position]
        observed = cells[position][~np.isnan(cells[position])]
        if isinstance(variable, Discrete):
            _draw_states(axes, model, variable, observed)
        else:
            _draw_numbers(axes, model, variable, observed)
        axes.set_title(clipped(variable.name, 40), loc="left", fontweight="bold", fontsize=11, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    if table is not None:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    if path is not None:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)
    return figure


def _positions(model: Circuit, variables: Names | None) -> list[int]:
    if variables is None:
        if len(model.variables) > _DEFAULT_PANELS:
            message = f"Only the first {_DEFAULT_PANELS} variables are drawn; name others to see them."
            warnings.warn(message, SumprodWarning, stacklevel=3)
        variables = model.variables[:_DEFAULT_PANELS]
    positions = model.schema.find_all(variables)
    if not 1 <= len(positions) <= _MAX_PANELS:
        raise LimitError(f"A picture shows from 1 to {_MAX_PANELS} variables, not {len(positions):,}.")
    return positions


def state_shares(model: Circuit, variable: Discrete, observed: Floats) -> tuple[list[str], Floats, Floats]:
    """Return labels, and the model's and the data's shares, for each of the likeliest states and for all the others."""
    masses = model.marginals(targets=variable)[variable.name].to_numpy()
    shares = np.bincount(observed.astype(int), minlength=len(masses)) / max(len(observed), 1)
    labels = [clipped(state, _MAX_LABEL) for state in variable.states]
    if len(masses) > _MAX_BARS:
        likeliest = np.argsort(-masses, kind="stable")
        kept, others = np.sort(likeliest[: _MAX_BARS - 1]), likeliest[_MAX_BARS - 1 :]
        labels = [*(labels[state] for state in kept), f"({len(others):,} others)"]
        masses, shares = (np.append(values[kept], values[others].sum()) for values in (masses, shares))
    return labels, masses, shares


def _draw_states(axes: "Axes", model: Circuit, variable: Discrete, observed: Floats) -> None:
    labels, masses, shares = state_shares(model, variable, observed)
    places = np.arange(len(masses))
    if len(observed):
        axes.barh(places, shares, 0.8, color=DATA_COLOUR, label="data")
    axes.barh(places, masses, 0.35 if len(observed) else 0.8, color=MODEL_COLOUR, label="model")
    axes.set_yticks(places, labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("probability")


def bin_shares(model: Circuit, variable: Variable, observed: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the edges of equal bins that span the central 99% of the model and the data, and their shares."""
    ends = list(map(variable.position, model.quantile(variable, [0.005, 0.995])))
    if len(observed):
        ends += np.quantile(observed, [0.005, 0.995], method="nearest").tolist()
    low, high = min(ends), max(ends)
    if variable.whole:  # each bin holds as many whole numbers as the next
        width = math.ceil((high - low + 1) / _BINS)
        edges = np.arange(low, high + width + 1, width) - 0.5
    else:
        edges = np.linspace(low, high, _BINS + 1) if low < high else np.array([low - 0.5, high + 0.5])
    masses = np.diff(model.cdf(variable, list(map(variable.value_at, np.floor(edges) if variable.whole else edges))))
    return edges, masses, np.histogram(observed, edges)[0] / max(len(observed), 1)


def _draw_numbers(axes: "Axes", model: Circuit, variable: Variable, observed: Floats) -> None:
    edges, masses, shares = bin_shares(model, variable, observed)
    if isinstance(variable, Date):
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        places = date2num([variable.value_at(edge) for edge in edges])
    else:
        axes.locator_params("x", nbins=5, integer=variable.whole)
        places = edges
    if len(observed):
        axes.stairs(shares, places, fill=True, color=DATA_COLOUR, label="data")
    axes.stairs(masses, places, color=MODEL_COLOUR, linewidth=2, label="model")
    axes.set_ylabel("probability of a bin")
