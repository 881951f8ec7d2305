"""Semantic probabilistic layers (Ahmed et al. 2022) and semantic loss (Xu et al. 2018).

Both rest on weighted model counting: one pass over a compiled formula gives the probability that it holds.
"""

import math
import zlib
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.algebra.products import multiply
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.errors import ImpossibleEvidenceError, InputError, require_choice, require_counts, require_type
from sumprod.limits import require_room
from sumprod.logic.formulas import Constraint, Formula
from sumprod.nn.conditional.circuit import as_inputs
from sumprod.nn.conditional.distribution import ConditionalDistribution
from sumprod.nn.constants import ModuleWithConstants
from sumprod.nn.derivatives import untraced
from sumprod.nn.fingerprints import Fingerprinted
from sumprod.nn.module import CircuitModule
from sumprod.nn.semantic.circuits import LabelledProduct, one_circuit, two_circuits

_FORMS = ("two-circuit", "one-circuit")
_LARGEST_LOGIT = 1e4  # a mask such as -1e9 means the same when cut to this, and sums of many stay exact in float32


class SemanticDistribution(ConditionalDistribution):
    """The distributions of a semantic layer for a batch. Labels that violate the constraint have probability 0."""

    def loss(self, labels: Table) -> Tensor:
        """Return the mean of -ln p(labels), or raise if a row cannot be learned because it violates the constraint."""
        logs = self.log_prob(labels)
        loss = -logs.mean()
        if math.isfinite(loss.item()):
            return loss
        is_violated = (logs == -torch.inf) | (self.log_mass() == -torch.inf)
        if is_violated.any():
            rows = is_violated.nonzero()[:, 0]
            what = "the constraint" if self.known is None else "the constraint or what is given"
            raise ImpossibleEvidenceError(
                f"The labels violate {what} in {len(rows)} of the rows, first row {int(rows[0])}."
            )
        if not len(logs):
            raise InputError("There are no rows, so there is no mean loss.")
        raise InputError("The layer's weights hold NaN, as they do after training has diverged.")


class SemanticLayer(Fingerprinted):
    """p(y | x) = q(y; x)·c(y) / Z(x), where c is 1 if y satisfies the constraint. It replaces a sigmoid layer.

    In the "two-circuit" form q has independent variables; in the "one-circuit" form each sum of c has weights of its
    own. The most probable y then takes one pass. `replicas` mixes several such models, and `copies` repeats each sum;
    they can express more, but the mode then takes a search. `form` may also be a `Circuit` q that is compatible with c.

    `network` maps x to `features` numbers; without one, x is those numbers. With `features=None` there is no linear
    layer, and they must be the `size` logits: by default, one for each binary variable.

    >>> import sumprod as sp
    >>> layer = SemanticLayer(sp.logic.var("a").implies("b").compile(["a", "b", "c"]), features=None)
    >>> best = layer(torch.tensor([[0.9, 0.8, 0.3]]).logit()).mode()
    >>> best.assignment.tolist(), round(best.log_prob.exp().item(), 5), best.exact.item()
    ([[1.0, 1.0, 0.0]], 0.61463, True)
    """

    def __init__(
        self,
        constraint: Formula,
        features: int | None,
        network: torch.nn.Module | None = None,
        *,
        form: Literal["two-circuit", "one-circuit"] | Circuit = "two-circuit",
        replicas: int = 1,
        copies: int = 1,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        require_type("The constraint", constraint, Formula, "a formula of sumprod.logic")
        require_type("The network", network, torch.nn.Module | None, "a torch.nn.Module")
        require_counts(features=1 if features is None else features, replicas=replicas, copies=copies)
        if not isinstance(form, Circuit):
            require_choice("form", form, _FORMS)
        self.constraint: Constraint = constraint.compile()
        self.schema = self.constraint.schema
        self.variables = self.constraint.variables
        self.network = network

        product = None
        if isinstance(form, Circuit):
            circuit = _restricted(form, self.constraint, replicas * copies)
        elif form == "one-circuit":
            circuit = one_circuit(self.constraint.ddnnf, replicas, copies)
        else:
            product = two_circuits(self.constraint.ddnnf, replicas, copies)
            circuit = product.circuit
        self.module = CircuitModule(circuit, dtype=dtype).requires_grad_(False)
        self.is_deterministic = None if isinstance(form, Circuit) else replicas * copies == 1
        self.softmax = None if product is None else _Softmax(self.module, product)
        self.size = len(self.module.raw) if self.softmax is None else sum(self.softmax.sizes)

        require_room((features or 1) * self.size)
        self.head = None if features is None else torch.nn.Linear(features, self.size)
        if self.head is not None and isinstance(form, Circuit):  # so that it starts as that circuit
            for parameter in self.head.parameters():
                torch.nn.init.zeros_(parameter)
        self.features = self.size if features is None else features

        is_plain = form == "two-circuit" and copies == 1  # its logits mean the same for any circuit of the constraint
        wiring = None if is_plain else zlib.crc32(circuit.graph.arrays.edge_child.tobytes())
        self.refer_to(
            [wiring, [(variable.name, variable.states) for variable in self.variables]],
            "another form, other variables or another order of them, or another circuit of the constraint",
        )
        self.to(dtype)

    def extra_repr(self) -> str:
        return f"{self.constraint!r}, {self.size:,} logits"

    def encode(self, rows: Table) -> Tensor:
        """Return a table of labels as a float64 tensor."""
        return self.module.encode(rows)

    def encode_inputs(self, x: Table) -> Tensor:
        """Return a batch of x as a tensor on the layer's device."""
        if hasattr(x, "columns"):
            raise InputError("The inputs must be a tensor or an array, since the layer cannot match columns by name.")
        return as_inputs(x, self.module.raw, keeps_integers=self.network is not None)

    @untraced
    def forward(self, x: Table, given: Table = None) -> SemanticDistribution:
        """Return the distribution of the labels for each row of x.

        `given` makes the constraint depend on the input. It holds the values of some variables in each row, as a
        dictionary of columns or with NaN elsewhere, and the distribution is that of the others.
        """
        x = self.encode_inputs(x)
        if self.network is not None:
            x = self.network(x)
        if x.shape[1:] != (self.features,):
            raise InputError(f"Expected rows of {self.features} features, not an array of shape {tuple(x.shape)}.")
        # The passes need logits by rows, which this order of the product gives with no copy.
        logits = x.T if self.head is None else torch.addmm(self.head.bias[:, None], self.head.weight, x.T)
        logits = logits.to(self.module.raw).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        raw = logits + self.module.raw[:, None] if self.softmax is None else self.softmax(logits)
        distribution = SemanticDistribution(self.module, raw.T, is_deterministic=self.is_deterministic)
        return distribution if given is None else distribution.given(given)


class SemanticLoss(torch.nn.Module):
    """-ln P(constraint) in each row, if each binary variable is 1 with the sigmoid of its logit, independently.

    Added to a cross-entropy, it encourages predictions that satisfy the constraint, but does not guarantee them.

    >>> import sumprod as sp
    >>> SemanticLoss(sp.logic.any_of("p", "q"))(torch.zeros(1, 2)).neg().exp()
    tensor([0.7500])
    """

    def __init__(self, constraint: Formula, *, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.layer = SemanticLayer(constraint, None, dtype=dtype)
        for variable in self.layer.variables:
            if len(variable.states) != 2:
                raise InputError(f"Semantic loss takes one logit for each variable, and {variable.name} is not binary.")

    @untraced
    def forward(self, logits: Tensor, given: Table = None) -> Tensor:
        """Return the loss of each row. Variables that are `given`, as for a `SemanticLayer`, ignore their logits."""
        distribution = self.layer(logits, given)
        if distribution.known is None:
            return -distribution.log_mass()
        # A given variable gets a logit of 0, and so a factor of 1/2, which is then divided out.
        is_given = ~distribution.known.isnan()
        neutral = self.layer(torch.where(is_given, 0.0, self.layer.encode_inputs(logits)), distribution.known)
        losses = -neutral.log_mass() - is_given.sum(1).to(neutral.raw) * math.log(2)
        if (losses == torch.inf).any():
            row = int((losses == torch.inf).nonzero()[0, 0])
            raise ImpossibleEvidenceError(f"Nothing satisfies the constraint with what is given in row {row}.")
        return losses


class _Softmax(ModuleWithConstants):
    """Turns logits into the log-weights of q, in a module's order. A distribution's first logit is fixed at 0."""

    order: Tensor  # for each weight of the module, its place among the log-probabilities of all distributions

    def __init__(self, module: CircuitModule, product: LabelledProduct) -> None:
        super().__init__()
        self.shapes = [labels.shape for labels in product.distributions]
        self.sizes = [count * (length - 1) for count, length in self.shapes]  # in logits
        labels_as_computed = pd.Index(np.concatenate([labels.T.ravel() for labels in product.distributions]))
        labels_in_circuit = product.circuit.parameters
        labels_in_module = module.folding.fold(labels_in_circuit, np.empty(len(labels_in_circuit)))
        self.register_constant("order", torch.from_numpy(labels_as_computed.get_indexer(labels_in_module)))

    def forward(self, logits: Tensor) -> Tensor:
        log_probs = []
        for (count, length), part in zip(self.shapes, logits.split(self.sizes), strict=True):
            if length == 2:
                log_true = torch.nn.functional.logsigmoid(part)
                log_probs += [log_true - part, log_true]
            else:
                with_first = torch.nn.functional.pad(part.unflatten(0, (count, length - 1)), (0, 0, 1, 0))
                log_probs.append(with_first.log_softmax(1).transpose(0, 1).flatten(0, 1))
        return torch.cat(log_probs).index_select(0, self.order)


def _restricted(circuit: Circuit, constraint: Constraint, repeats: int) -> Circuit:
    """Return the product of a user's circuit with the constraint."""
    if repeats > 1:
        raise InputError("replicas and copies build a circuit, so they do not apply to one that is given.")
    if set(circuit.variables) != set(constraint.variables):
        raise InputError("The circuit must be over the variables of the constraint, with the same states.")
    return multiply(constraint.circuit, circuit)
