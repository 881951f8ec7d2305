"""The process in which PySDD compiles, since it cannot be interrupted and exits when memory runs out.

It is run as a script on a folder, reads job.json and perhaps given.vtree there, and writes result.sdd and result.vtree.
A gate is a literal (a signed bit), or low, high and children, which have lower numbers. The script imports nothing of
the package, so that it starts at once.
"""

import contextlib
import heapq
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

# These were chosen by hand, and count the elements of an SDD.
_ROOM = 20_000  # in the first vtree, beyond a few for each gate
_ROOM_PER_GATE = 20
_GARBAGE = 100_000  # dead elements beyond the live ones, at which they are collected

_TOP = 0  # in the place of a bit: the parent of the elimination forest's roots

Gates = dict[int, Any]
Conjunct = list[int]  # a gate, after all gates below it


def main() -> None:
    """Compile the conjunction of the required gates."""
    job = json.loads(Path(sys.argv[1], "job.json").read_text())
    sys.path[:] = map(os.path.abspath, job["path"])
    from pysdd.sdd import SddManager, Vtree

    os.chdir(sys.argv[1])  # the C library takes only plain names
    _limit(job["seconds"], job["bytes"])
    gates = dict(job["gates"])
    conjuncts = [_below(gates, gate) for gate in _conjuncts(gates, job["required"])]
    scopes = [{abs(gates[gate]) for gate in conjunct if _is_literal(gates, gate)} for conjunct in conjuncts]
    parents = _elimination_forest(job["order"], scopes)
    has_given_vtree = Path("given.vtree").exists()
    if not has_given_vtree:
        Path("given.vtree").write_text(_vtree_text(parents))

    # As in bucket elimination, a conjunct belongs to the first of its bits to be eliminated.
    rank = {bit: place for place, bit in enumerate(parents)}
    buckets: dict[int, list[Conjunct]] = {}
    for conjunct, scope in zip(conjuncts, scopes, strict=True):
        buckets.setdefault(min(scope, key=rank.__getitem__, default=_TOP), []).append(conjunct)

    # Searching for a better vtree takes far longer than the rest, so it is for when this one proves poor. It
    # starts afresh, since it is slower still on a diagram that has already grown.
    first_room = math.inf if has_given_vtree else _ROOM + _ROOM_PER_GATE * len(gates)
    for room in (first_room, None):
        manager = SddManager.from_vtree(Vtree.from_file(b"given.vtree"))
        with contextlib.suppress(_Crowded):
            manager.save(b"result.sdd", _Compiler(manager, gates, room).conjunction(parents, buckets))
            manager.vtree().save(b"result.vtree")
            os._exit(0)  # freeing node by node can take longer than compiling


class _Crowded(Exception):
    """The diagram has outgrown its room."""


class _Compiler:
    """Builds SDDs in a fixed vtree with room for so many elements or, with None, in one that may change."""

    def __init__(self, manager: Any, gates: Gates, room: float | None) -> None:
        self.manager = manager
        self.gates = gates
        self.room = room
        if room is None:
            manager.auto_gc_and_minimize_on()

    def conjunction(self, parents: dict[int, int], buckets: dict[int, list[Conjunct]]) -> Any:
        """Return the conjunction of all conjuncts. Each joins at its bucket, and the result moves up the forest."""
        true = self.manager.true()
        from_children: dict[int, Any] = {}

        def subtree(bit: int) -> Any:
            result = from_children.pop(bit, true)
            for conjunct in buckets.get(bit, ()):
                result = self._checked(result & self._sdd_of(conjunct))
            return result

        for bit, parent in parents.items():
            result = subtree(bit)
            from_children[parent] = self._checked(from_children.pop(parent, true) & result)
            del result  # live SDDs shape the vtree
        return self._checked(subtree(_TOP))

    def _sdd_of(self, conjunct: Conjunct) -> Any:
        """Return the SDD of the last of some gates. Others are let go early, since live ones shape the vtree."""
        gates = self.gates
        last_reader = {child: gate for gate in conjunct for child in _children(gates, gate)}
        sdds: dict[int, Any] = {}
        for gate in conjunct:
            if _is_literal(gates, gate):
                sdds[gate] = self.manager.literal(gates[gate])
                continue
            low, high, children = gates[gate]
            sdds[gate] = self._between(low, high, [sdds[child] for child in children])
            for child in {child for child in children if last_reader[child] == gate}:
                del sdds[child]
        return sdds[conjunct[-1]]

    def _between(self, low: int, high: int, parts: list[Any]) -> Any:
        """Return the SDD that from `low` to `high` of some SDDs hold, by a sequential counter."""
        total = len(parts)
        successes_to_count = high if high < total else low
        if total - low < successes_to_count:  # there are fewer failures to count
            low, high = total - high, total - low
            parts = [~part for part in parts]
        has_upper_limit = high < total
        at_least = [self.manager.true()] + [self.manager.false()] * (high + 1 if has_upper_limit else low)
        for part in reversed(parts):
            for count in range(len(at_least) - 1, 0, -1):
                at_least[count] = self._checked(at_least[count] | (at_least[count - 1] & part))
        return at_least[low] & ~at_least[high + 1] if has_upper_limit else at_least[low]

    def _checked(self, result: Any) -> Any:
        if self.room is not None:
            live = self.manager.live_size()
            if live > self.room:
                raise _Crowded
            if self.manager.dead_size() > live + _GARBAGE:
                self.manager.garbage_collect()
        return result


def _limit(seconds: int, memory: int) -> None:
    """Limit the memory, and the processor time in case the caller dies. The library recurses down the vtree."""
    with contextlib.suppress(ImportError):
        import resource

        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_STACK: 1 << 30,
            resource.RLIMIT_CPU: seconds,
            resource.RLIMIT_AS: memory,
        }
        for kind, wanted in limits.items():
            _, hard = resource.getrlimit(kind)
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(kind, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard))


def _is_literal(gates: Gates, gate: int) -> bool:
    return isinstance(gates[gate], int)


def _children(gates: Gates, gate: int) -> list[int]:
    return [] if _is_literal(gates, gate) else gates[gate][2]


def _is_conjunction(gates: Gates, gate: int) -> bool:
    if _is_literal(gates, gate):
        return False
    low, high, children = gates[gate]
    return low == high == len(children)


def _conjuncts(gates: Gates, roots: list[int]) -> list[int]:
    """Return the gates that must all hold, with nested conjunctions taken apart."""
    conjuncts = []
    seen = set(roots)
    stack = roots[::-1]
    while stack:
        gate = stack.pop()
        if _is_conjunction(gates, gate):
            children = _children(gates, gate)
            stack += [child for child in children[::-1] if child not in seen]
            seen.update(children)
        else:
            conjuncts.append(gate)
    return conjuncts


def _below(gates: Gates, root: int) -> Conjunct:
    reached = {root}
    stack = [root]
    while stack:
        new = set(_children(gates, stack.pop())) - reached
        stack += new
        reached |= new
    return sorted(reached)


def _elimination_forest(order: list[int], scopes: list[set[int]]) -> dict[int, int]:
    """Return the bits in a min-degree elimination order, each with its parent: the first neighbour to follow it."""
    neighbours: dict[int, set[int]] = {bit: {bit} for bit in order}
    for scope in scopes:
        for bit in scope:
            neighbours[bit] |= scope
    tie_break = {bit: -place for place, bit in enumerate(order)}  # the first bit is eliminated last, so decided first
    heap = sorted((len(neighbours[bit]), tie_break[bit], bit) for bit in order)
    cliques: dict[int, set[int]] = {}
    while heap:
        degree, _, bit = heapq.heappop(heap)
        if bit in cliques or degree != len(neighbours[bit]):  # an outdated entry
            continue
        clique = neighbours.pop(bit) - {bit}
        cliques[bit] = clique
        for other in clique:
            if len(neighbours[other]) != degree or not clique <= neighbours[other]:
                neighbours[other] |= clique
            neighbours[other].discard(bit)
            heapq.heappush(heap, (len(neighbours[other]), tie_break[other], other))
    rank = {bit: place for place, bit in enumerate(cliques)}
    return {bit: min(clique, key=rank.__getitem__, default=_TOP) for bit, clique in cliques.items()}


def _vtree_text(parents: dict[int, int]) -> str:
    """Return the vtree that decides each bit and then splits into its children's, which keeps the SDD narrow."""
    lines: list[str] = []

    def add(kind: str, *fields: int) -> int:
        lines.append(" ".join(map(str, [kind, len(lines), *fields])))
        return len(lines) - 1

    def balanced(nodes: list[int]) -> int:
        while len(nodes) > 1:
            pairs = [nodes[first : first + 2] for first in range(0, len(nodes), 2)]
            nodes = [add("I", *pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return nodes[0]

    subtrees: dict[int, list[int]] = {}  # below each bit
    for bit, parent in parents.items():
        node = add("L", bit)
        if bit in subtrees:
            node = add("I", node, balanced(subtrees.pop(bit)))
        subtrees.setdefault(parent, []).append(node)
    balanced(subtrees[_TOP])
    return "\n".join([f"vtree {len(lines)}", *lines, ""])


if __name__ == "__main__":
    main()
