"""Holds back a packet stamped far ahead until it is known whether time has really moved there.

Recordings leap between captures and a gateway may not know the date, so the stamp alone cannot tell. The next packets
can: they either follow the leap, or go on where the node was.
"""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from firmware_bridge.samples import NS_PER_S

LEAP_NS = 400 * NS_PER_S  # beyond any reordering by a node's own buffer
_ABSURD_NS = 365 * 86400 * NS_PER_S
_SHORTEST_WAIT_NS, _LONGEST_WAIT_NS = 2 * NS_PER_S, 30 * NS_PER_S
_MAX_HELD = 4  # a node

Item = TypeVar("Item")


@dataclass(slots=True)
class _Held(Generic[Item]):
    t_ns: int
    item: Item
    until_ns: int  # on the monotonic clock
    absurd: bool
    contradicted: bool = False


@dataclass(slots=True)
class _Node(Generic[Item]):
    newest_ns: int | None = None
    heard_ns: int = 0
    held: list[_Held[Item]] = field(default_factory=list)


class Quarantine(Generic[Item]):
    def __init__(self) -> None:
        self.refused: list[Item] = []  # for the caller to empty
        self._nodes: dict[str, _Node[Item]] = {}
        self._holding: set[str] = set()

    def __len__(self) -> int:
        return sum(len(self._nodes[name].held) for name in self._holding)

    def admit(self, name: str, t_ns: int, item: Item, monotonic_ns: int, now_ns: int, date_known: bool) -> list[Item]:
        """The items that may pass, now that this one has arrived."""
        node = self._nodes.get(name) or self._nodes.setdefault(name, _Node(heard_ns=monotonic_ns))
        silent_ns, node.heard_ns = monotonic_ns - node.heard_ns, monotonic_ns
        expected_ns = now_ns if node.newest_ns is None else node.newest_ns + silent_ns
        if t_ns <= expected_ns + LEAP_NS or abs(t_ns - now_ns) <= LEAP_NS or self._witnessed(node, t_ns):
            passed = self._confirm(t_ns) if self._holding else []
            self._advance(node, t_ns)
            return [*passed, item]
        # A further leap, with nothing between, is the next capture of a recording.
        passed = self._release(name, [held for held in node.held if held.t_ns < t_ns and not held.contradicted])
        wait_ns = min(max(3 * silent_ns, _SHORTEST_WAIT_NS), _LONGEST_WAIT_NS)
        absurd = date_known and t_ns > max(now_ns, node.newest_ns or 0) + _ABSURD_NS
        node.held.append(_Held(t_ns, item, monotonic_ns + wait_ns, absurd))
        self._holding.add(name)
        if len(node.held) > _MAX_HELD:
            self.refused.append(node.held.pop(0).item)
        return passed

    def expire(self, monotonic_ns: int) -> list[Item]:
        """Decides on those that have waited long enough. One that no packet speaks against passes, unless absurd."""
        passed = []
        for name in sorted(self._holding):
            node = self._nodes[name]
            due = [held for held in node.held if held.until_ns <= monotonic_ns]
            self.refused += [held.item for held in due if held.contradicted]
            node.held = [held for held in node.held if not (held.contradicted and held.until_ns <= monotonic_ns)]
            passed += self._release(name, [held for held in due if not held.contradicted and not held.absurd])
        return passed

    def _witnessed(self, node: _Node[Item], t_ns: int) -> bool:
        """Whether another packet has been at about this time. A repeat of the same one does not count."""
        for other in self._nodes.values():
            if other.newest_ns is not None and abs(other.newest_ns - t_ns) <= LEAP_NS:
                return True
            for held in other.held:
                if abs(held.t_ns - t_ns) <= LEAP_NS and (other is not node or held.t_ns != t_ns):
                    return True
        return False

    def _confirm(self, t_ns: int) -> list[Item]:
        passed = []
        for name in sorted(self._holding):
            node = self._nodes[name]
            if any(abs(held.t_ns - t_ns) <= LEAP_NS for held in node.held):
                passed += self._release(name, [held for held in node.held if held.t_ns <= t_ns + LEAP_NS])
        return passed

    def _release(self, name: str, chosen: list[_Held[Item]]) -> list[Item]:
        node, chosen = self._nodes[name], sorted(chosen, key=lambda held: held.t_ns)
        node.held = [held for held in node.held if not any(held is other for other in chosen)]
        if not node.held:
            self._holding.discard(name)
        for held in chosen:
            self._advance(node, held.t_ns)
        return [held.item for held in chosen]

    def _advance(self, node: _Node[Item], t_ns: int) -> None:
        if node.newest_ns is None or t_ns > node.newest_ns:
            for held in node.held:
                held.contradicted = True
            node.newest_ns = t_ns
        elif t_ns < node.newest_ns - LEAP_NS:
            node.newest_ns = t_ns
