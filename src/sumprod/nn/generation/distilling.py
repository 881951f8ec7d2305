"""Distilling a language model into the HMM that guides it."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sumprod.arrays import Floats, Integers, Seed, generator, log
from sumprod.errors import InputError, require_counts
from sumprod.learn.parameters.baum_welch import baum_welch
from sumprod.learn.parameters.distillation import cluster, distill_hmm
from sumprod.limits import require_room
from sumprod.logic.text.guidance import TokenModel
from sumprod.logic.text.vocabulary import Vocabulary
from sumprod.nn.generation import language_models
from sumprod.nn.generation.guide import Guide
from sumprod.nn.generation.teacher import draw_texts

_OFTEN, _RARE_CLASSES = 20, 256  # a token that is expected less often than this shares one of so many classes
_DIMENSIONS, _EMBEDDINGS_PER_STATE = 96, 50  # of the embeddings that are clustered
_PSEUDOCOUNT, _STEP_SIZES, _TEXTS_PER_STEP, _HELD_OUT = 0.01, (0.9, 0.2), 1024, 0.03
_DRAWING = 0.8  # its share of the time


def distill_guide(
    model: Any,
    tokenizer: Any = None,
    *,
    states: int = 1024,
    texts: int = 16384,
    length: int = 32,
    prompt: str = "",
    stop: str = "",
    epochs: int = 4,
    batch_size: int = 256,
    seed: Seed = 0,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Guide:
    """Return an HMM with `states` hidden states, fitted to `texts` texts that a causal language model writes.

    `model` is a name on the Hugging Face hub, a folder, or a model with its tokenizer. Each text follows the `prompt`
    and has at most `length` tokens; any character in `stop` ends it, now and under guidance. The states start as
    clusters of the model's last layer, and EM improves them for `epochs`.
    """
    require_counts(states=states, texts=texts, length=length, epochs=epochs, batch_size=batch_size)
    require_room(states * (states + _RARE_CLASSES))
    if texts < 2:
        raise InputError("Distillation needs at least 2 texts: one to learn from and one to judge by.")
    if isinstance(model, str | os.PathLike):
        model, own = language_models.open_language_model(model, rough=True)
        tokenizer = own if tokenizer is None else tokenizer
    rng, names, vocabulary = generator(seed), *_tokens_of(model, tokenizer, stop)
    prompt_tokens = language_models.encode(tokenizer, prompt)
    language_models.require_positions(model, len(prompt_tokens) + length)

    rows: list[Integers] = []
    embeddings: list[Floats] = []
    expected, project = np.zeros(len(names)), None
    while len(rows) < texts:
        is_embedded = sum(map(len, embeddings)) < _EMBEDDINGS_PER_STATE * states
        count = min(batch_size, texts - len(rows))
        drawn = draw_texts(model, prompt_tokens, count, length, vocabulary, rng, is_embedded)
        rows, expected = rows + drawn.tokens, expected + drawn.expected
        project = project or _projection(np.concatenate(drawn.hidden))
        # A hidden state has to tell which token it emitted, so the layer after a token serves better than that before.
        embeddings += [np.pad(project(before[1:]), [(0, 1), (0, 0)]) for before in drawn.hidden]
        on_progress(_DRAWING * len(rows) / texts)

    classes = _classes(expected, vocabulary, model.get_input_embeddings().weight, rng)
    expected += 1e-30  # float32 has rounded some probabilities to 0, but any token may be asked for
    shares = expected / np.bincount(classes, expected)[classes]
    sequences, held_out = [classes[row] for row in rows], max(1, int(_HELD_OUT * texts))
    hmm = baum_welch(
        distill_hmm(sequences[: len(embeddings)], embeddings, states, classes.max() + 1, _PSEUDOCOUNT, rng),
        sequences[:-held_out],
        epochs,
        _TEXTS_PER_STEP,
        _PSEUDOCOUNT,
        validation=sequences[-held_out:],
        step_size=_STEP_SIZES,
        seed=rng,
        on_epoch=lambda epoch, _: on_progress(_DRAWING + (1 - _DRAWING) * epoch / epochs),
    )
    judged = np.concatenate(rows[-held_out:])
    nats = -(hmm.log_prob(sequences[-held_out:]).sum() + log(shares[judged]).sum()) / len(judged)
    notes = {"model": model.name_or_path, "tokenizer": tokenizer.name_or_path, "stop": stop, "prompt": prompt}
    notes |= {"prompt_tokens": prompt_tokens, "tokens": sum(map(len, rows)), "nats_per_token": float(nats)}
    return Guide(TokenModel(hmm, classes, shares), vocabulary, names, notes)


def _tokens_of(model: Any, tokenizer: Any, stop: str) -> tuple[list[str | None], Vocabulary]:
    """Return the names and spellings of the tokens that both the model and its tokenizer have."""
    if not getattr(model, "can_generate", lambda: False)() or model.config.is_encoder_decoder:
        raise InputError(f"Expected a causal language model, as of AutoModelForCausalLM, not {type(model).__name__}.")
    names, size = language_models.token_names(tokenizer), model.config.get_text_config().vocab_size
    if tokenizer.vocab_size > size:
        raise InputError(f"The tokenizer has {len(names):,} tokens and the model only {size:,}: they are no pair.")
    ends = np.ravel(model.generation_config.eos_token_id).tolist()
    return names[:size], language_models.vocabulary_of(tokenizer, names[:size], stop, ends)


def _classes(expected: Floats, vocabulary: Vocabulary, weights: torch.Tensor, rng: np.random.Generator) -> Integers:
    """Return the class of each token. Rare ones are clustered by the model's embeddings, apart from those that end."""
    is_rare = expected < _OFTEN
    labels = np.where(is_rare, -1, _RARE_CLASSES + np.arange(len(expected)))
    if len(clustered := np.flatnonzero(is_rare & ~vocabulary.ends)) > _RARE_CLASSES:

        def embedded(tokens: Integers) -> np.ndarray:
            return weights.detach()[torch.as_tensor(tokens)].float().cpu().numpy()

        project = _projection(embedded(rng.permutation(clustered)[:4096]))
        points = np.concatenate([project(embedded(part)) for part in np.array_split(clustered, 64)])
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        labels[clustered] = cluster(points / np.where(lengths > 0, lengths, 1), _RARE_CLASSES, rng)
    else:
        labels[clustered] = np.arange(len(clustered))
    return np.unique(labels, return_inverse=True)[1]


def _projection(points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map to the principal components of standardised points: a few features of a transformer are huge."""
    mean, spread = points.mean(axis=0), points.std(axis=0)
    spread[spread == 0] = 1
    standard = (points - mean) / spread
    components = np.linalg.eigh(standard.T @ standard)[1][:, -_DIMENSIONS:] / spread[:, None]
    return lambda others: (others - mean) @ components
