"""Opening Hugging Face language models, and reading what their tokens spell."""

import functools
import os
import re
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import torch

from sumprod.errors import InputError, MissingExtraError
from sumprod.logic.text.vocabulary import Vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {  # byte-level tokenizers name each byte by a visible character
    chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


def require_transformers() -> None:
    """Raise if the library is not installed."""
    if find_spec("transformers") is None:
        raise MissingExtraError("Guided generation needs transformers. Install it with: pip install 'sumprod[text]'")


def open_language_model(name: str | os.PathLike[str], device: str = "cpu", rough: bool = False) -> tuple[Any, Any]:
    """Return the causal language model and the tokenizer of a folder, or of a name on the Hugging Face hub.

    `rough` asks for bfloat16 on a processor that is several times faster at it. Code in the folder is never run.
    """
    require_transformers()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    dtype = "auto" if device != "cpu" else torch.bfloat16 if rough and has_bfloat16 else torch.float32
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device!r} cannot be used: {str(error).splitlines()[0]}") from None
    try:
        model = AutoModelForCausalLM.from_pretrained(os.fspath(name), dtype=dtype, trust_remote_code=False)
        return model.to(device), AutoTokenizer.from_pretrained(os.fspath(name), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {name} as a causal language model: {str(error).splitlines()[0]}") from None


def token_names(tokenizer: Any) -> list[str | None]:
    """Return the name of each token, or None for a number that has no token."""
    if not hasattr(tokenizer, "get_vocab"):
        raise InputError(f"Expected a Hugging Face tokenizer, not this {type(tokenizer).__name__}.")
    names = {number: name for name, number in tokenizer.get_vocab().items()}
    return [names.get(number) for number in range(max(names) + 1)]


def vocabulary_of(tokenizer: Any, names: list[str | None], stop: str, ends: Iterable[int | None] = ()) -> Vocabulary:
    """Return the named tokens. A text ends at the tokenizer's end token, at `ends` and at `stop` characters."""
    if not isinstance(stop, str):
        raise InputError(f'`stop` is a string of the characters that end a text, such as ".!?", not {stop!r}.')
    spelled = _spellings(tokenizer, names)
    ending = {end for end in (tokenizer.eos_token_id, *ends) if end is not None and end < len(names)}
    for end in ending:
        spelled[end] = spelled[end] or b""
    if b"" not in (spelled[end] for end in ending):
        raise InputError("The tokenizer has no special token that ends a text. Set its eos_token.")
    for character in stop:
        if not (holding := [number for number, own in enumerate(spelled) if own and character.encode() in own]):
            raise InputError(f"No token holds the whole of {character!r}, so it cannot end a text.")
        ending.update(holding)
    return Vocabulary(spelled, sorted(ending), any(_BYTE_TOKEN.fullmatch(name or "") for name in names))


def _spellings(tokenizer: Any, names: list[str | None]) -> list[bytes | None]:
    """Return the bytes that each token adds to a text, or None for a special one.

    The tokenizer decodes each token between two plain ones, since many drop the spaces at the ends of a text.
    """
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
    ordinary = [number for number, name in enumerate(names) if name is not None and number not in special]
    anchor = next((number for number in ordinary if re.fullmatch("[a-z0-9]+", names[number] or "")), ordinary[0])
    decode = functools.partial(tokenizer.batch_decode, clean_up_tokenization_spaces=False)
    before, twice, *texts = decode([[anchor], [anchor] * 2, *([anchor, number, anchor] for number in ordinary)])
    after = twice[len(before) :]
    own = {number: text[len(before) : len(text) - len(after)] for number, text in zip(ordinary, texts, strict=True)}
    trial = [number for number in ordinary[:: 1 + len(ordinary) // 2000] if "\ufffd" not in own[number]]
    joined = [before + text + after for text in (*own.values(), "".join(map(own.__getitem__, trial)))]
    if joined != [*texts, *decode([[anchor, *trial, anchor]])]:
        raise InputError("This tokenizer spells a token differently by its neighbours, so nothing could be guaranteed.")
    return [_bytes(name or "", own[number]) if number in own else None for number, name in enumerate(names)]


def encode(tokenizer: Any, prompt: str) -> list[int]:
    """Return the tokens of a prompt. An empty one is the token that begins a text or, failing that, that ends one."""
    if not isinstance(prompt, str):
        raise InputError(f"A prompt must be text, not {prompt!r}.")
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    has_own = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)  # as after a chat template
    return tokenizer(prompt, add_special_tokens=not has_own)["input_ids"] or [first]


def require_positions(model: Any, count: int) -> None:
    """Raise if the model cannot read a text of so many tokens."""
    if count > (limit := getattr(model.config, "max_position_embeddings", None) or count) > 0:
        raise InputError(f"The prompt and the new text would have {count:,} tokens, and the model takes {limit:,}.")


def _bytes(name: str, text: str) -> bytes:
    """Return the bytes of a token. One that holds part of a character decodes to U+FFFD, so its name has to tell."""
    if "\ufffd" in text:
        if match := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(match[1])
        if _BYTE_OF.keys() >= set(name):
            return bytes(map(_BYTE_OF.__getitem__, name))
    return text.encode()
