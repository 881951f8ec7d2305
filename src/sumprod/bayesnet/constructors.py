"""Making a network from a file, from another library's object, or from data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from sumprod.bayesnet import fitting
from sumprod.bayesnet.core.dag import Parents
from sumprod.bayesnet.formats import dispatch, libraries
from sumprod.bayesnet.markov import MarkovNetwork
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.data.rows import Table
from sumprod.data.variables import Discrete
from sumprod.files import PathLike

if TYPE_CHECKING:
    import networkx
    import pgmpy.models
    import pyagrum


def read(path: PathLike, format: str | None = None) -> BayesianNetwork:
    """Return the network in a BIF, XMLBIF, Hugin, XDSL or UAI file, gzipped or not. The ending tells the format."""
    return BayesianNetwork._from_checked(dispatch.read_bayesian(path, format))


def read_markov(path: PathLike) -> MarkovNetwork:
    """Return the product of the tables in a UAI file, MARKOV or BAYES. Variables are "0", "1", ...; states 0, 1, ..."""
    return MarkovNetwork._from_checked(dispatch.read_markov(path))


def read_any(path: PathLike) -> BayesianNetwork | MarkovNetwork:
    """Return the network of either kind that a file holds."""
    return read_markov(path) if dispatch.holds_markov_network(path) else read(path)


def from_networkx(graph: "networkx.DiGraph") -> BayesianNetwork:
    """Return the network of a `DiGraph` whose nodes have "states" and a "table".

    A node with several parents also needs "parents", their order along the table's axes.
    """
    return BayesianNetwork._from_checked(libraries.from_networkx(graph))


def from_pgmpy(model: "pgmpy.models.DiscreteBayesianNetwork", causal: bool = True) -> BayesianNetwork:
    """Return a network of pgmpy as one of ours."""
    return BayesianNetwork._from_checked(libraries.from_pgmpy(model, causal))


def from_pyagrum(model: "pyagrum.BayesNet", causal: bool = True) -> BayesianNetwork:
    """Return a network of pyAgrum as one of ours. Labels become states, and noisy-OR and aggregate nodes full CPTs."""
    return BayesianNetwork._from_checked(libraries.from_pyagrum(model, causal))


def fit(
    rows: Table, structure: Parents | BayesianNetwork, variables: Iterable[Discrete] | None = None, **options: Any
) -> BayesianNetwork:
    """Return the network with P(x | u) ∝ count(x, u) + pseudocount. `structure` is a network, or each one's parents.

    Without `variables`, they are the columns that `structure` names, with the values found there as states. Full rows
    are counted. If cells are missing, EM takes expected counts from the compiled circuit. The options are:

    - `pseudocount` (0.1), which is added to every count.
    - `weights`, the number of times that each row counts, or else `survey_weights`, as in `sumprod.fit`.
    - `unknown` ("error" or "missing"), for a value that is not among its variable's states.
    - `seed` (0), for the random CPTs from which EM starts if `structure` is not a network. A network's
      CPTs only say where EM starts, so their zeros are not kept.
    - `epochs` (200) and `tolerance` (1e-6): EM stops once the mean log-likelihood of a row changes by less.
    - `on_epoch`, a function that receives the number of each epoch and that mean at its start.

    >>> rows = {"rain": [1, 1, 0, 0], "grass": ["wet", "wet", "wet", "dry"]}
    >>> fit(rows, {"grass": ["rain"]}, pseudocount=0).table("grass").tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    return BayesianNetwork._from_checked(fitting.fit(rows, structure, variables, **options))
