"""Text lines as Arduino and ESP32 sketches print them: numbers, with any labels and separators between."""

import math
import re
import statistics
from collections import deque
from typing import Literal

import numpy as np

from firmware_bridge.nodes import Settings
from firmware_bridge.protocols.packets import Ambiguous, LineDecoder, Malformed, Packet, Sweeps, stamp_ns
from firmware_bridge.samples import TICKS_WRAP, YEAR_2000_NS

MAX_LINE_BYTES = 512
_PRINTABLE = re.compile(rb"[\t\x20-\x7e\xb0-\xb5\xc2]*")  # with the degree, squared and micro signs
# The digits of a label or unit, as in `a1` and `m/s^2`, are no number.
_NUMBER = re.compile(rb"(?<![\w.^+-])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|ovf)\b)", re.IGNORECASE)
_DASHES = re.compile(rb"\xe2\x80[\x90-\x95]")  # U+2010 to U+2015
_DECIMAL_COMMAS = re.compile(rb"[^,.]*\d,\d(?:[^,.;\t]*[;\t][^,.]*\d,\d)+[^,.]*")
# As accountants write -0.05.
_IN_BRACKETS = re.compile(rb"\([ \t]*\+?[\d.]+(?:e[-+]?\d+)?[ \t]*(?:[a-z\xc2][^\s,;:()]*[ \t]*)?\)", re.IGNORECASE)
# Every use that a dash or a digit may have. Any other could be a sign or a value that would go unread.
_UNDERSTOOD = re.compile(
    _NUMBER.pattern
    + rb"""(?:[ ]?m?g\b)?
    | -+> | (?<=[\w)\]\xb0-\xb5])[ ]+-+[ ]+(?=[a-z])  # an arrow, or a dash between two fields
    | \^-?\d\b | /s(?:ec)?2\b | (?<![a-z])m[ .*]?s-?[12]\b  # m/s^2, m/s2 and m s-2
    | (?<![\w.])[a-z_](?:\w|-(?=\w))*(?=[ ]*(?:[(\[][^)\]]*[)\]][ ]*)?(?:[:=]|-+>)[ \t]*[-+]?[\d.nio])  # CH-1: 0.05
    | (?<![\w.])[a-z_]\w*(?=[ \t]+[-+]?\.?\d)  # a1 0.05
    | (?:^|(?<![\w.])(?=\w+[ :]+[a-z]))[a-z_]\w*(?<![xyz\d])\d+\b(?![.])  # a name before its values, as MPU6050
    | (?<![\w.])[a-z_]+(?:-(?!(?:nan|inf|ovf)\b)[a-z]+|\d+[a-z_]{2,})+  # X-axis and LIS3DH
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DIGIT = re.compile(rb"\d")
_TICKS_PER_S = {"s": 1, "ms": 1000, "us": 1_000_000}
_LINES_TO_CHANGE_SHAPE = 3


class Lines(Settings, frozen=True):
    prefix: str = ""  # lines that start otherwise are passed over
    time_column: int | None = None  # among the numbers of a line, from 1
    time_unit: Literal["s", "ms", "us"] = "ms"


class TextLines(LineDecoder):
    """Channels are numbered by their column. With `midstream`, the first line may lack its start and is dropped."""

    def __init__(self, layout: Lines, midstream: bool = True) -> None:
        super().__init__(MAX_LINE_BYTES)
        self._layout, self._prefix = layout, layout.prefix.encode()
        self._cut = midstream
        self._width: int | None = None
        self._odd_lines = 0
        self._uptime = _Uptime()

    def restart(self) -> None:
        super().restart()
        self._cut = True

    def parse(self, line: bytes) -> list[Packet]:
        cut, self._cut = self._cut, False
        if cut or not line.lstrip().startswith(self._prefix):
            return []
        try:
            return [self._sweep(self._numbers(line))]
        except Malformed as error:
            self.reject(type(error)(f"the line {line[:40]!r} {error}"))
            return []

    def _numbers(self, line: bytes) -> list[float]:
        # A dash before a number leaves its sign in doubt, as two hyphens do.
        line = _DASHES.sub(b"--", line.replace("\N{MINUS SIGN}".encode(), b"-"))
        if not _PRINTABLE.fullmatch(line):
            raise Malformed("is not text")
        if _DECIMAL_COMMAS.fullmatch(line):
            raise Ambiguous("seems to have decimal commas; print decimal points")
        line = line.lstrip()[len(self._prefix) :]
        unread = _UNDERSTOOD.sub(b"", line.lstrip())
        if _IN_BRACKETS.search(line) or (b"-" in unread and _DIGIT.search(line)):
            raise Ambiguous("has a number whose sign is in doubt; print it as 0.05 or -0.05, after a separator")
        words = _NUMBER.findall(line)
        if words and _DIGIT.search(unread):
            raise Ambiguous("has digits that may be a value or part of a label; print a separator, as in Y:34")
        if len(words) < (2 if self._layout.time_column else 1) or len(words) < (self._layout.time_column or 0):
            raise Malformed("has too few numbers")
        # Two lines run together, or boot text, differ from their neighbours.
        self._odd_lines = 0 if self._width in (None, len(words)) else self._odd_lines + 1
        if 0 < self._odd_lines < _LINES_TO_CHANGE_SHAPE:
            raise Malformed(f"has {len(words)} numbers, not {self._width}")
        self._width, self._odd_lines = len(words), 0
        return [math.nan if word.lower().endswith(b"ovf") else float(word) for word in words]

    def _sweep(self, numbers: list[float]) -> Sweeps:
        if (column := self._layout.time_column) is None:
            return Sweeps(None, np.array([numbers]))
        channels = (*range(1, column), *range(column + 1, len(numbers) + 1))
        ticks, ticks_per_s = numbers.pop(column - 1), _TICKS_PER_S[self._layout.time_unit]
        t_ns = stamp_ns(ticks / ticks_per_s) or 0
        sweeps = Sweeps(None, np.array([numbers]), channels=channels, counter=self._uptime.count(ticks))
        sweeps.rate_hz = self._uptime.step and ticks_per_s / self._uptime.step
        sweeps.t_ns = t_ns if t_ns >= YEAR_2000_NS else None
        return sweeps


class _Uptime:
    """Turns a node's own timer into a count of samples, which shows how many lines went missing."""

    def __init__(self) -> None:
        self.step: float | None = None  # between lines, in the timer's ticks
        self._steps: deque[float] = deque(maxlen=64)
        self._last: float | None = None
        self._count = 0

    def count(self, ticks: float) -> int:
        last, self._last = self._last, ticks
        if last is None:
            return self._count
        # A wrap comes out as one ordinary step, and a reboot as a leap that the timebase will not believe.
        elapsed = (ticks - last) % TICKS_WRAP
        self._steps.append(elapsed)
        if self.step is None or len(self._steps) == self._steps.maxlen:
            self._measure()
        self._count += round(elapsed / self.step) if self.step and elapsed > 1.75 * self.step else 1
        return self._count

    def _measure(self) -> None:
        if len(self._steps) >= 8 and (usual := statistics.median_high(self._steps)) > 1e-6:
            self.step = statistics.fmean(step for step in self._steps if step <= 1.75 * usual)
            self._steps.clear()
