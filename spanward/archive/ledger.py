"""Which messages of a stream have not arrived."""

from bisect import bisect_right

import msgspec

# Asking for a few messages again is cheaper than another request.
_BRIDGED = 2


class Ledger(msgspec.Struct):
    last_seq: int = 0
    holes: list[tuple[int, int]] = []  # first and last, in order
    lost: int = 0  # the gateway no longer had these

    @property
    def missing(self) -> int:
        return sum(last - first + 1 for first, last in self.holes)

    def expect(self, last_seq: int) -> None:
        if last_seq <= self.last_seq:
            return
        touches = self.holes and self.holes[-1][1] == self.last_seq
        first = self.holes.pop()[0] if touches else self.last_seq + 1
        self.holes.append((first, last_seq))
        self.last_seq = last_seq

    def receive(self, seq: int) -> bool:
        """Whether this filled a hole."""
        if seq > self.last_seq:
            self.expect(seq - 1)
            self.last_seq = seq
            return False
        index = bisect_right(self.holes, seq, key=lambda hole: hole[0]) - 1
        if index < 0 or self.holes[index][1] < seq:
            return False
        first, last = self.holes[index]
        self.holes[index : index + 1] = [(a, b) for a, b in ((first, seq - 1), (seq + 1, last)) if a <= b]
        return True

    def give_up(self, first_seq: int, last_seq: int) -> None:
        before = self.missing
        below = [(first, min(last, first_seq - 1)) for first, last in self.holes if first < first_seq]
        self.holes = below + [(max(first, last_seq + 1), last) for first, last in self.holes if last > last_seq]
        self.lost += before - self.missing

    def wanted(self, messages: int, ranges: int) -> list[tuple[int, int]]:
        """What to ask for within these limits. Newest first: the oldest may be gone, and must not block the rest."""
        asked: list[tuple[int, int]] = []
        for first, last in reversed(self.holes):
            if asked and asked[-1][0] - last - 1 <= _BRIDGED < messages:
                joined_first, last = asked.pop()
                messages += last - joined_first + 1
            if messages <= 0 or len(asked) == ranges:
                break
            asked.append((max(first, last - messages + 1), last))
            messages -= last - asked[-1][0] + 1
        return asked
