"""What happens when evidence has probability zero."""

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema
from sumprod.errors import ImpossibleEvidenceError, ImpossibleEvidenceWarning, InputError, warn
from sumprod.wording import listed


def require_possible(log_mass: float, evidence: Evidence, schema: Schema) -> None:
    """Raise if one row of evidence has probability zero."""
    if log_mass == -np.inf:
        names = listed([schema.names[position] for position in evidence.positions], 8, ", ")
        raise ImpossibleEvidenceError(
            f"The evidence on {names} has probability zero under the model, so nothing follows from it."
        )


def report_impossible(log_masses: Floats, rows: Rows, outcome: str) -> None:
    """Warn, naming them, if some rows of a batch have probability zero."""
    impossible = np.flatnonzero(log_masses == -np.inf)
    if len(impossible):
        labels = listed(rows.index[impossible].tolist(), 8, ", ")
        subject = f"Row {labels} has" if len(impossible) == 1 else f"Rows {labels} have"
        message = f"{subject} evidence of probability zero under the model, so {outcome}."
        warn(ImpossibleEvidenceWarning(message, impossible.tolist()))


def zero_everywhere() -> InputError:
    """Return the error for a circuit that has no mass at all."""
    return InputError("The circuit is zero everywhere, so it describes no distribution.")
