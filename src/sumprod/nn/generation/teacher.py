"""Drawing many texts from a causal language model, with what it knew as it wrote them."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from sumprod.arrays import Floats, Integers
from sumprod.errors import InputError
from sumprod.logic.text.vocabulary import Vocabulary

_CACHE_NAMES = "cache", "past_key_values", "cache_params"  # by model and by version of transformers
_ROWS_IN_CACHE = 8  # of probabilities over the vocabulary


class Texts(NamedTuple):
    """Some texts that a language model wrote."""

    tokens: list[Integers]  # of each text, with the one that ended it
    hidden: list[np.ndarray]  # for each text, the last layer before each of its tokens; empty unless asked for
    expected: Floats  # how often each token was to be expected, which is known also for those never drawn


@torch.inference_mode()
def draw_texts(
    model: Any,
    prompt: Sequence[int],
    count: int,
    length: int,
    vocabulary: Vocabulary,
    rng: np.random.Generator,
    keep_hidden: bool = False,
) -> Texts:
    """Return `count` continuations of a prompt, each up to a token that ends it or to `length` tokens.

    Unlike `model.generate`, this reads the prompt once, drops texts as they end, and ignores the model's settings
    for generation, such as top-k.
    """
    usable, ends = vocabulary.usable, vocabulary.ends
    tokens, lengths = np.zeros((count, length), np.int64), np.full(count, length)
    expected, hidden = np.zeros(len(usable)), []
    unusable = torch.as_tensor(np.flatnonzero(~usable), device=model.device)
    rows, parents = np.arange(count), np.zeros(count, np.int64)  # the texts that go on, and their rows in the output
    inputs, cache = torch.tensor([prompt], device=model.device), None
    cache_name = next((name for name in _CACHE_NAMES if name in inspect.signature(model.forward).parameters), "cache")
    for step in range(length):
        output = model(inputs, use_cache=True, output_hidden_states=keep_hidden, **{cache_name: cache})
        logits = output.logits[:, -1, : len(usable)].expand(len(rows), -1)
        tokens[rows, step] = drawn = _draw(logits, unusable, rng, expected)
        if keep_hidden:
            hidden.append(np.zeros((count, output.hidden_states[-1].shape[-1]), np.float32))
            hidden[-1][rows] = output.hidden_states[-1][:, -1].float().cpu().numpy()
        lengths[rows[ends[drawn]]] = step + 1
        rows, parents = rows[~ends[drawn]], parents[~ends[drawn]]
        if not len(rows) or step == length - 1:
            break
        inputs = torch.as_tensor(tokens[rows, step, None], device=model.device)
        if (cache := output.get(cache_name)) is None or not hasattr(cache, "reorder_cache"):  # so read each text again
            whole = np.hstack([np.tile(prompt, (len(rows), 1)), tokens[rows, : step + 1]])
            inputs, cache = torch.as_tensor(whole, device=model.device), None
        elif not step or len(rows) < len(drawn):
            cache.reorder_cache(torch.as_tensor(parents, device=model.device))
        parents = np.arange(len(rows))
    by_text = np.stack(hidden, axis=1) if keep_hidden else ()
    return Texts(
        [text[:size] for text, size in zip(tokens, lengths, strict=True)],
        [states[:size].copy() for states, size in zip(by_text, lengths, strict=False)],
        expected,
    )


def _draw(logits: torch.Tensor, unusable: torch.Tensor, rng: np.random.Generator, expected: Floats) -> Integers:
    """Return a token for each row, and add the probabilities to `expected`. This takes one random number per row."""
    drawn, total = [], torch.zeros(len(expected), device=logits.device)
    for part in logits.split(_ROWS_IN_CACHE if logits.is_cpu else len(logits)):
        probabilities = part.float().index_fill(1, unusable, -torch.inf).softmax(1)
        total += probabilities.sum(0)
        running = probabilities.cumsum_(1)
        goals = torch.as_tensor(1 - rng.random((len(part), 1), np.float32), device=logits.device) * running[:, -1:]
        drawn.append(torch.searchsorted(running, goals)[:, 0])
    if not total.isfinite().all():
        raise InputError(f"The language model gave scores that are not numbers, in {logits.dtype}.")
    expected += total.cpu().numpy()
    return torch.cat(drawn).cpu().numpy()
