"""The `LogitsProcessor` that steers a language model. Importing this file imports transformers."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import LogitsProcessor

from sumprod.arrays import log
from sumprod.errors import InputError
from sumprod.logic.text.guidance import Guidance, Position, log_ratio
from sumprod.logic.text.vocabulary import Vocabulary

_Key = tuple[int, tuple[int, ...]]  # the number of a prompt, and the tokens written after it


class GuidedLogits(LogitsProcessor):
    """Turns a language model's scores into those of a guided next token. `Guide.processor` makes one.

    Beam search reorders its rows, so what is known of a text is kept under its tokens and not under its row.
    """

    supports_continuous_batching = False

    def __init__(
        self,
        guidance: Guidance,
        vocabulary: Vocabulary,
        prompts: torch.Tensor,
        beginnings: Sequence[Position],
        weight: float | None,
        candidates: int | None,
    ) -> None:
        self.guidance, self.vocabulary, self.prompts, self.beginnings = guidance, vocabulary, prompts, beginnings
        self.weight, self.candidates = weight, candidates
        self._cells = torch.from_numpy(guidance.cells)
        self._share_logs = torch.from_numpy(log(guidance.model.shares)).float()
        self._known: dict[_Key, Position | None] = {}  # None once a text is over, or can no longer be accepted

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        size, keys = len(self.vocabulary), self._keys(input_ids)
        if scores.shape[1] < size:
            raise InputError(f"The model scores {scores.shape[1]:,} tokens, but the guide was made for {size:,}.")
        positions = self._positions(keys)
        going = [row for row, position in enumerate(positions) if position is not None]
        out = torch.full_like(scores, -torch.inf)
        out[:, self.vocabulary.silent_ends[0]] = 0.0
        if going:
            own = scores[:, :size] if len(going) == len(keys) else scores[going, :size]
            guided = self._guided([position for position in positions if position is not None], own.float())
            if (is_stuck := ~(guided.amax(1) > -torch.inf)).any():  # the softmax of nothing is NaN
                stuck = {row for row, flag in zip(going, is_stuck.tolist(), strict=True) if flag}
                self._require_a_way_on(keys, stuck)
                guided[is_stuck] = -torch.inf
            out[going, :size] = guided.to(out.dtype)
        return out

    def satisfied(self, sequences: torch.Tensor) -> list[bool]:
        """Return for each row that `generate` gave whether it meets its constraint.

        It does unless `generate` cut it short, or was asked for more beams than there are such texts.
        """
        size, last = len(self.vocabulary), self.vocabulary.silent_ends[0]
        return [
            self.guidance.automata[self.beginnings[prompt].automaton].accepts(
                [token if token < size else last for token in tokens]
            )
            for prompt, tokens in self._keys(sequences)
        ]

    def _guided(self, positions: list[Position], scores: torch.Tensor) -> torch.Tensor:
        def by_token(by_cell: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(by_cell).to(scores.device).gather(1, cells.expand(len(by_cell), -1))

        self._cells = cells = self._cells.to(scores.device)
        onward = self.guidance.onward(positions)
        if self.candidates is not None:
            wanted = self.guidance.advancing(positions)
            top = scores.where(by_token(onward >= 0), -torch.inf).topk(min(self.candidates, len(cells)), sorted=False)
            scores = scores.where(by_token(wanted), -torch.inf).scatter_(1, top.indices, top.values)
            np.put_along_axis(wanted, cells[top.indices].cpu().numpy(), True, axis=1)
            onward[~wanted] = -1
        if self.weight == 0:
            return scores.where(by_token(onward >= 0), -torch.inf)
        alone, joint = self.guidance.scores(positions, onward)
        if self.weight is None:
            # Dividing by the last chance normalises as the HMM would. A beam's total is then ln p(text) + ln P(accept |
            # text), so that the search seeks the accepted text that the language model likes best.
            gains = log_ratio(joint, alone) - [[position.log_chance] for position in positions]
            return by_token(gains.astype(np.float32)).add_(scores)
        self._share_logs = self._share_logs.to(scores.device)
        mixed = self.weight * (by_token(joint.astype(np.float32)) + self._share_logs) + (1 - self.weight) * scores
        return mixed.masked_fill_(scores.isneginf(), -torch.inf).log_softmax(1)

    def _keys(self, sequences: torch.Tensor) -> list[_Key]:
        """Return the key of each row. `generate` repeats each prompt for its beams or samples."""
        count, width = self.prompts.shape
        repeats, prompts = len(sequences) // count, self.prompts.to(sequences.device)
        if not repeats or not torch.equal(sequences[:, :width], prompts.repeat_interleave(repeats, 0)):
            raise InputError("The processor was made for other prompts than those that `generate` was given.")
        return [(row // repeats, tuple(tokens)) for row, tokens in enumerate(sequences[:, width:].tolist())]

    def _positions(self, keys: list[_Key]) -> list[Position | None]:
        """Return where each text stands: one step on from the last call or, after a jump, from its beginning."""
        known, length = self._known, len(keys[0][1])
        is_next = length and all((prompt, tokens[:-1]) in known for prompt, tokens in keys)
        if not is_next:
            known = {(prompt, ()): position for prompt, position in enumerate(self.beginnings)}
        for size in range(length if is_next else 1, length + 1):
            earlier, known = known, {(prompt, tokens[:size]): None for prompt, tokens in keys}
            moves = [
                ((prompt, tokens), position, tokens[-1])
                for prompt, tokens in known
                if (position := earlier[prompt, tokens[:-1]]) is not None
                and tokens[-1] < len(self.vocabulary)
                and not self.vocabulary.ends[tokens[-1]]
            ]
            if moves:
                moved, positions, tokens = zip(*moves, strict=True)
                for key, position in zip(moved, self.guidance.advance(positions, tokens), strict=True):
                    known[key] = position if self.guidance.goes_on(position) else None
        self._known = known
        return [known[key] for key in keys]

    def _require_a_way_on(self, keys: list[_Key], stuck: set[int]) -> None:
        """Raise if every row of a prompt is stuck. One beam of several may be: the search drops it."""
        if hopeless := {keys[row][0] for row in stuck} - {key[0] for row, key in enumerate(keys) if row not in stuck}:
            raise InputError(
                f"No token is left that could meet the constraint of prompt {min(hopeless)}. Either the HMM gives each "
                "probability zero, or another option such as min_new_tokens or no_repeat_ngram_size rules it out."
            )
