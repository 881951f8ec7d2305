"""What a format cannot say goes into one comment at the end of the file, which other programs skip.

That is a network's arrows not being causal, and the real names behind those that the format's syntax forbids.
"""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import state_names
from sumprod.data.variables import Discrete
from sumprod.errors import FileFormatError

Renaming = Mapping[str, str]

_MARK = "sumprod note: "


def with_legal_names(
    network: PlainBayesianNetwork, legal_name: re.Pattern[str], legal_state: re.Pattern[str]
) -> tuple[PlainBayesianNetwork, dict[str, Any]]:
    """Return a network whose names match the patterns, and the note that undoes this."""
    names = _stand_ins(network.schema.names, legal_name)
    states = {v.name: own for v in network.variables if (own := _stand_ins(state_names(v), legal_state))}
    note = {"names": _inverse(names), "states": {names.get(name, name): _inverse(own) for name, own in states.items()}}
    return (_renamed(network, names, states, network.causal), note) if names or states else (network, {})


def as_text(note: Mapping[str, Any]) -> str:
    """Return a note as one line of ASCII. It holds no hyphen, since two would break an XML comment."""
    return _MARK + json.dumps(note).replace("-", r"\u002d")


def restored(network: PlainBayesianNetwork, data: bytes, source: str) -> PlainBayesianNetwork:
    """Return a network that was read from some bytes as it was before they were written."""
    data = data.replace(b"\0", b"")  # so that the note is ASCII in UTF-16 too
    start = data.rfind(f"{_MARK}{{".encode())
    if start < 0:
        return network
    try:
        note, _ = json.JSONDecoder().raw_decode(data[start + len(_MARK) :].decode("ascii", "replace"))
        json.dumps(note, ensure_ascii=False).encode()  # JSON can spell half a character
        return _renamed(network, note.get("names", {}), note.get("states", {}), note.get("causal", True))
    except (ValueError, AttributeError, TypeError, RecursionError):
        line = data.count(b"\n", 0, start) + 1
        raise FileFormatError(f"The comment '{_MARK}...' is damaged; remove it. ({source}, line {line})") from None


def _stand_ins(names: Sequence[str], legal: re.Pattern[str]) -> Renaming:
    taken, stand_ins = set(names), {}
    for position, name in enumerate(names):
        if not (name.isprintable() and unicodedata.is_normalized("NFC", name) and legal.fullmatch(name)):
            plain = re.sub(r"\W", "_", name, flags=re.ASCII)
            plain = plain if plain[:1].isalpha() else f"x{plain}"
            while plain in taken:
                plain += f"_{position}"
            stand_ins[name] = plain
            taken.add(plain)
    return stand_ins


def _inverse(renaming: Renaming) -> Renaming:
    return {new: old for old, new in renaming.items()}


def _renamed(
    network: PlainBayesianNetwork, names: Renaming, states: Mapping[str, Renaming], causal: bool
) -> PlainBayesianNetwork:
    new = {name: names.get(name, name) for name in network.schema.names}
    return PlainBayesianNetwork(
        [Discrete(new[v.name], [states.get(v.name, {}).get(str(s), s) for s in v.states]) for v in network.variables],
        {new[name]: [new[parent] for parent in parents] for name, parents in network.parents.items()},
        {new[name]: table for name, table in network.tables.items()},
        causal,
    )
