"""The process in which PySDD compiles, since it cannot be interrupted and exits when memory runs out.

It is run as a script on a folder, reads job.json and perhaps given.vtree there, and writes result.sdd and result.vtree.
A gate is a signed bit, or low, high and children, which have lower numbers. It imports nothing of the package, so that
it starts at once.
"""

import contextlib
import heapq
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

_ROOM = 20_000  # elements, beyond a few for each gate


def main() -> None:
    """Compile the conjunction of the required gates."""
    job = json.loads(Path(sys.argv[1], "job.json").read_text())
    sys.path[:] = map(os.path.abspath, job["path"])
    from pysdd.sdd import SddManager, Vtree

    os.chdir(sys.argv[1])  # the C library takes only plain names
    _limit(job["seconds"], job["bytes"])
    gates = dict(job["gates"])
    parts = [_below(gates, gate) for gate in _conjuncts(gates, job["required"])]
    scopes = [{abs(gates[gate]) for gate in part if isinstance(gates[gate], int)} for part in parts]
    parents = _elimination_forest(job["order"], scopes)
    if not (is_given := Path("given.vtree").exists()):
        Path("given.vtree").write_text(_vtree_text(parents))
    rank, buckets = {bit: place for place, bit in enumerate(parents)}, dict[int, list[list[int]]]()
    for part, scope in zip(parts, scopes, strict=True):
        buckets.setdefault(min(scope, key=rank.__getitem__, default=0), []).append(part)

    # Searching for a better vtree takes far longer than the rest, so it is for when this one proves poor. It
    # starts afresh, since it is slower still on a diagram that has already grown.
    for room in (math.inf if is_given else _ROOM + 20 * len(gates), None):
        compiler = _Compiler(SddManager.from_vtree(Vtree.from_file(b"given.vtree")), gates, room)
        with contextlib.suppress(_Crowded):
            compiler.manager.save(b"result.sdd", compiler.conjunction(parents, buckets))
            compiler.manager.vtree().save(b"result.vtree")
            os._exit(0)  # freeing node by node can take longer than compiling


class _Crowded(Exception):
    """The diagram has outgrown its room."""


class _Compiler:
    """Builds diagrams in a fixed vtree with room for so many elements or, with None, in one that may change."""

    def __init__(self, manager: Any, gates: dict[int, Any], room: float | None) -> None:
        self.manager, self.gates, self.room = manager, gates, room
        if room is None:
            manager.auto_gc_and_minimize_on()

    def conjunction(self, parents: dict[int, int], buckets: dict[int, list[list[int]]]) -> Any:
        """Return the conjunction of all parts. Each joins at the first of its bits in the forest, and moves up."""
        results, true = dict[int, Any](), self.manager.true()
        for bit, parent in [*parents.items(), (0, -1)]:
            result = results.pop(bit, true)
            for part in buckets.get(bit, ()):
                result = self._checked(result & self._part(part))
            results[parent] = self._checked(results.pop(parent, true) & result)
        return results[-1]

    def _part(self, part: list[int]) -> Any:
        """Return the diagram of the last of some gates. Others are let go early, since live ones shape the vtree."""
        gates, values = self.gates, dict[int, Any]()
        last_reader = {child: gate for gate in part if not isinstance(gates[gate], int) for child in gates[gate][2]}
        for gate in part:
            if isinstance(gates[gate], int):
                values[gate] = self.manager.literal(gates[gate])
                continue
            low, high, children = gates[gate]
            values[gate] = self._between(low, high, [values[child] for child in children])
            for child in {child for child in children if last_reader[child] == gate}:
                del values[child]
        return values[part[-1]]

    def _between(self, low: int, high: int, parts: list[Any]) -> Any:
        if len(parts) - low < (high if high < len(parts) else low):  # there are fewer failures to count
            low, high, parts = len(parts) - high, len(parts) - low, [~part for part in parts]
        at_least = [self.manager.true()] + [self.manager.false()] * (high + 1 if high < len(parts) else low)
        for part in reversed(parts):
            for count in range(len(at_least) - 1, 0, -1):
                at_least[count] = self._checked(at_least[count] | at_least[count - 1] & part)
        return at_least[low] & ~at_least[high + 1] if high < len(parts) else at_least[low]

    def _checked(self, result: Any) -> Any:
        if self.room is not None:
            if (live := self.manager.live_size()) > self.room:
                raise _Crowded
            if self.manager.dead_size() > live + 100_000:
                self.manager.garbage_collect()
        return result


def _limit(seconds: int, memory: int) -> None:
    """Limit the memory, and the processor time in case the caller dies. The library recurses down the vtree."""
    with contextlib.suppress(ImportError):
        import resource

        limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_STACK: 1 << 30, resource.RLIMIT_CPU: seconds}
        for kind, wanted in (limits | {resource.RLIMIT_AS: memory}).items():
            most = resource.getrlimit(kind)[1]
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(kind, (wanted if most == resource.RLIM_INFINITY else min(wanted, most), most))


def _conjuncts(gates: dict[int, Any], roots: list[int]) -> list[int]:
    found, seen, stack = [], set(roots), roots[::-1]
    while stack:
        gate = gates[number := stack.pop()]
        if isinstance(gate, int) or not gate[0] == gate[1] == len(gate[2]):
            found.append(number)
        else:
            stack += [child for child in gate[2][::-1] if child not in seen]
            seen.update(gate[2])
    return found


def _below(gates: dict[int, Any], root: int) -> list[int]:
    reached, stack = {root}, [root]
    while stack:
        if not isinstance(gate := gates[stack.pop()], int):
            stack += set(gate[2]) - reached
            reached.update(gate[2])
    return sorted(reached)


def _elimination_forest(order: list[int], scopes: list[set[int]]) -> dict[int, int]:
    """Return each bit, those with the fewest neighbours first, with the first of these to follow it, or 0."""
    neighbours: dict[int, set[int]] = {bit: {bit} for bit in order}
    for scope in scopes:
        for bit in scope:
            neighbours[bit] |= scope
    lateness = {bit: -place for place, bit in enumerate(order)}  # among equals, the first is decided first
    heap, cliques = sorted((len(neighbours[bit]), lateness[bit], bit) for bit in order), dict[int, set[int]]()
    while heap:
        degree, _, bit = heapq.heappop(heap)
        if bit not in cliques and degree == len(neighbours[bit]):
            cliques[bit] = clique = neighbours.pop(bit) - {bit}
            for other in clique:
                if len(neighbours[other]) != degree or not clique <= neighbours[other]:
                    neighbours[other] |= clique
                neighbours[other].discard(bit)
                heapq.heappush(heap, (len(neighbours[other]), lateness[other], other))
    rank = {bit: place for place, bit in enumerate(cliques)}
    return {bit: min(clique, key=rank.__getitem__, default=0) for bit, clique in cliques.items()}


def _vtree_text(parents: dict[int, int]) -> str:
    """Return the vtree that decides each bit and then splits into its children's, which keeps the SDD narrow."""
    lines, children = list[str](), dict[int, list[int]]()

    def add(kind: str, *fields: int) -> int:
        lines.append(" ".join(map(str, [kind, len(lines), *fields])))
        return len(lines) - 1

    def joined(nodes: list[int]) -> list[int]:
        while len(nodes) > 1:
            nodes = [
                add("I", *nodes[at : at + 2]) if nodes[at + 1 : at + 2] else nodes[at] for at in range(0, len(nodes), 2)
            ]
        return nodes

    for bit, parent in parents.items():
        children.setdefault(parent, []).extend(joined([add("L", bit), *joined(children.pop(bit, []))]))
    joined(children[0])
    return "\n".join([f"vtree {len(lines)}", *lines, ""])


if __name__ == "__main__":
    main()
