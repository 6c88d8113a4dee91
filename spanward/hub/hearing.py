"""When a hub could hear its fleet. Only that time counts towards a gateway's silence."""

from collections import deque


class Hearing:
    def __init__(self) -> None:
        self._spans: deque[list[int]] = deque(maxlen=10_000)  # first and last millisecond
        self._broken = True

    def interrupt(self) -> None:
        self._broken = True

    def listened_ms(self, now_ms: int, length_ms: int) -> int | None:
        """Notes that it hears now. Returns the time since which it has listened for that long in all, if it has."""
        if self._spans and now_ms < self._spans[-1][1]:
            self._spans.clear()  # the clock was set back
        if self._broken or not self._spans:
            self._spans.append([now_ms, now_ms])
        self._spans[-1][1], self._broken = now_ms, False
        for first_ms, last_ms in reversed(self._spans):
            if last_ms - first_ms >= length_ms:
                return last_ms - length_ms
            length_ms -= last_ms - first_ms
        return None
