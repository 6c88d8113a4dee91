"""Time columns, as numbers or as dates in their usual spellings, to nanoseconds since 1970."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.table import Column, ReadOptions, Untimed, plain_name
from firmware_bridge.recordings.units import NS_PER_TIME_UNIT, spelling
from firmware_bridge.samples import NS_PER_S, TICKS_WRAP, YEAR_2000_NS, Ints, has_wrapped

Cells = NDArray[Any]
DAY_NS = 86_400 * NS_PER_S
_QUARTER_HOUR_NS = 900 * NS_PER_S
_OUT_OF_TURN_NS = 60 * NS_PER_S  # a row may be this early without the clocks having gone back
_LATEST_NS = 7_258_118_400 * NS_PER_S  # the year 2200
_LONGEST_STAMP = 64
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# These match a stamp whose digits have all been replaced by 0, so one match serves every row of that shape.
_DATE = r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[,.]?\s+)?
    (?: (?P<a>0{1,4}|[a-z]{3,9})(?P<mark>[-/.\s])\s?(?P<b>0{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]\s?(?P<c>0{1,4})
      | (?P<year>0000)(?P<month>00)(?P<day>00) )"""
_CLOCK = r"""(?P<hour>0{1,2})(?:[:.-]|(?=0000))(?P<minute>0{1,2})(?:[:.-]?(?P<second>0{1,2})(?:[.,:](?P<fraction>0+))?)?
    \s*(?P<half>[ap]\.?m\.?)?\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<zone_h>00?):?(?P<zone_min>00)?)?"""
_STAMP = re.compile(rf"{_DATE}(?:(?:t|_|-|[,.]?\s+){_CLOCK})?", re.VERBOSE)
_TIME_OF_DAY = re.compile(rf"(?=0+:){_CLOCK}", re.VERBOSE)
_TIME_WORDS = {"time", "timestamp", "timestamps", "datetime", "epoch", "unixtime", "utc", "elapsed", "times"}
_TIME_WORDS |= {"zeit", "zeitstempel", "uhrzeit", "temps", "tiempo", "tempo", "tid", "tijd", "czas", "时间"}
_TIME_NAMES = {"t", "ts", "x value", "seconds", "sec", "secs", "millis", "micros", "ms"}


class BadStamp(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


def is_stamp(text: str) -> bool:
    return _match(re.sub(r"[0-9]", "0", text.strip().lower())) is not None


def time_column(place: str, columns: Sequence[Column], options: ReadOptions) -> int | None:
    """The column that the options name, or else the first that is named as times are."""
    names = [plain_name(column.name) for column in columns]
    if options.time_column == "none":
        return None
    if options.time_column:
        for index, column in enumerate(columns):
            if plain_name(options.time_column) in (names[index], plain_name(column.heading)):
                return index
        raise InputError(f"{place}: no column is named {options.time_column!r}; give --time-column one of its headings")
    if "time" in names:
        return names.index("time")
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        words = name.split() or [""]
        if column.unit and spelling(column.unit) not in NS_PER_TIME_UNIT and "utc" not in name:
            continue
        if name in _TIME_NAMES or _TIME_WORDS & set(words) or (words[0] == "t" and words[-1] in NS_PER_TIME_UNIT):
            return index
    return None


def rises_like_time(values: Sequence[float]) -> bool:
    """Whether a column that is not named as a time rises as evenly as one. A count of rows does not."""
    steps = np.sort(np.diff(values))
    even = len(steps) > 3 and steps[0] > 0 and steps[len(steps) * 9 // 10] < 2.1 * steps[0]
    return bool(even and (steps[0] < 0.99 or values[0] > 1e11))


def counted(place: str, stated_hz: float | None, options: ReadOptions) -> Callable[[int, int], Ints]:
    """For a file with no times: a function from the first row and a count to the times of those rows."""
    rate_hz = options.rate_hz or stated_hz
    if not rate_hz or not 0 < rate_hz < 1e7:
        remedy = "give the rate with --rate HZ, or name the column with --time-column"
        raise Untimed(f"{place}: found no time column and no sampling rate; {remedy}")
    return lambda first, count: np.rint(np.arange(first, first + count) * (NS_PER_S / rate_hz)).astype(np.int64)


@dataclass
class NumberStamps:
    """Parses the chunks of one pass through a file, in order, so that a clock that wraps is followed."""

    ns_per_unit: int
    epoch: int = 0  # what the column reads at the start of 1970
    _last: tuple[int, int] | None = None  # the reading, and how often the clock had wrapped

    @classmethod
    def of(cls, place: str, column: Column, head: Cells, options: ReadOptions) -> "NumberStamps":
        """Takes the unit from the options or the heading, or else from the size of the first values."""
        head = head[np.isfinite(head)].astype(float)
        if not len(head):
            raise InputError(f"{place}: column {column.name!r} holds no times; name another with --time-column")
        words = [options.time_unit, column.unit, *reversed(plain_name(column.name).split())]
        stated = next((NS_PER_TIME_UNIT[w] for w in map(spelling, filter(None, words)) if w in NS_PER_TIME_UNIT), None)
        first, step = abs(head[0]), np.ptp(head) / max(len(head) - 1, 1)
        if stated == DAY_NS or (stated is None and 0 < step < 1.2e-5):
            for epoch in 25_569, 719_529:  # as spreadsheets and MATLAB count days
                if 3650 < first - epoch < 50_000:
                    return cls(DAY_NS, epoch)
        if stated:
            return cls(stated)
        for unit in "s", "ms", "us", "ns":
            if YEAR_2000_NS / 2 < first * NS_PER_TIME_UNIT[unit] < _LATEST_NS:
                return cls(NS_PER_TIME_UNIT[unit])
        if len(head) > 2 and np.median(np.abs(np.diff(head))) >= 1:
            values = ", ".join(f"{value:.12g}" for value in head[:3])
            remedy = "give --time-unit s, ms, us or ns, or --time-column none and --rate HZ if it counts samples"
            raise InputError(f"{place}: column {column.name!r} ({values}, ...) states no unit of time; {remedy}")
        return cls(NS_PER_S)

    def parse(self, cells: Cells) -> Ints:
        values, limit = cells.astype(float, copy=False) - self.epoch, _LATEST_NS / self.ns_per_unit
        if not -limit < values.min() <= values.max() < limit:
            raise BadStamp(int((np.abs(values) < limit).argmin()))
        whole = values.astype(np.int64)
        t_ns: Ints = np.rint((values - whole) * self.ns_per_unit).astype(np.int64)
        if self.ns_per_unit in (10**3, 10**6) and -TICKS_WRAP // 2 <= whole.min() <= whole.max() < TICKS_WRAP:
            last, turns = self._last or (int(whole[0]), 0)
            turned = turns + np.cumsum(has_wrapped(np.diff(whole, prepend=last)))
            self._last, whole = (int(whole[-1]), int(turned[-1])), whole + turned * TICKS_WRAP
        t_ns += whole * self.ns_per_unit
        return t_ns


@dataclass
class CounterStamps:
    """Times from the samples' numbers, so that skipped ones leave a gap. A number that restarts leaves none."""

    rate_hz: float
    _last: tuple[int, int] | None = None  # the number, and the samples since the first

    def parse(self, cells: Cells) -> Ints:
        if not np.isfinite(cells).all():
            raise BadStamp(int(np.isfinite(cells).argmin()))
        numbers = cells.astype(np.int64)
        last, done = self._last or (int(numbers[0]) - 1, -1)
        steps = np.diff(numbers, prepend=last)
        for wrap in 2**8, 2**16, TICKS_WRAP:
            steps += wrap * ((steps < -0.9 * wrap) & (numbers - steps < wrap))
        samples = done + np.cumsum(steps.clip(1))
        self._last = int(numbers[-1]), int(samples[-1])
        return np.asarray(np.rint(samples * (NS_PER_S / self.rate_hz)), np.int64)


@dataclass
class DateStamps:
    """Parses the chunks of one pass through a file, in order, so that midnight and the clocks going back are known."""

    order: str | None  # of dates that are all numbers and do not start with the year; "either" for 05/05
    zone: ZoneInfo | None
    dated: bool
    zoned: bool
    _latest_ns: int = -_LATEST_NS
    _turned_back_ns: int = -_LATEST_NS  # the last local time that showed the clocks to have gone back

    @classmethod
    def of(cls, place: str, samples: Sequence[str], options: ReadOptions, order: str | None = None) -> "DateStamps":
        """Works out the order of day and month from sample values, unless it is given."""
        texts = [text.strip().lower() for text in samples if is_stamp(text)]
        match = _match(re.sub(r"[0-9]", "0", texts[0])) if texts else None
        if match is None:
            raise InputError(f"{place}: {samples[0][:40]!r} is not a time; write it as 2024-03-01T12:00:00.000Z")
        parts, order = match.groupdict(), options.dates or order
        if order is None and parts.get("a") in ("0", "00") and parts["b"].isdigit():
            order = _date_order(place, texts, parts["mark"])
        return cls(order, zone_named(options.timezone), match.re is _STAMP, bool(parts["utc"] or parts["sign"]))

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.dated:
            return ("the times have no date; --start gives the first sample one",)
        return () if self.zoned or self.zone else ("the times name no zone and are taken as UTC; --timezone sets it",)

    def parse(self, cells: Cells) -> Ints:
        codes = np.ascontiguousarray(_ascii(cells).T)  # characters by rows
        digits = codes - np.uint8(ord("0"))
        shapes = codes - digits * (digits < 10)
        t_ns, zoned, left = np.empty(len(cells), np.int64), np.zeros(len(cells), bool), np.ones(len(cells), bool)
        while left.any():
            first = int(left.argmax())
            rows = np.flatnonzero((shapes == shapes[:, first, None]).all(axis=0))
            shape = shapes[:, first].tobytes().decode("latin-1").lower().rstrip("\0 \t")
            match = _match(shape.lstrip())
            if match is None or (match.re is _STAMP) != self.dated:
                raise BadStamp(first)
            own = slice(None) if len(rows) == len(cells) else rows
            t_ns[own] = self._nanoseconds(match, digits[len(shape) - len(match.string) :, own], rows)
            zoned[own], left[own] = bool(match["utc"] or match["sign"]), False
        if not self.dated:
            return self._past_midnight(t_ns)
        return np.where(zoned, t_ns, self._to_utc(t_ns, self.zone)) if self.zone else t_ns

    def _nanoseconds(self, match: re.Match[str], digits: Ints, rows: Ints) -> Ints:
        def number(group: str) -> Ints:
            start, end = match.span(group)
            if match[group] and not match[group].isdigit():
                return np.full(len(rows), _MONTHS.index(match[group][:3]) + 1, np.int32)
            value = np.zeros(len(rows), np.int32)
            for digit in digits[start : min(end, start + 9)]:
                value = value * 10 + digit
            return value

        hour, minute, second = number("hour"), number("minute"), number("second")
        if not self.dated and match["fraction"] is None and match.string.count(":") == 1 and "." in match.string:
            raise BadStamp(int(rows[0]))  # 12:30.5 is what a spreadsheet leaves of a time: the hour is lost
        valid = (hour <= (12 if match["half"] else 24)) & (minute < 60) & (second <= 60)
        if match["half"]:
            hour = hour % 12 + 12 * match["half"].startswith("p")
        seconds = hour * 3600 + minute * 60 + second
        if match["sign"]:
            seconds -= (number("zone_h") * 3600 + number("zone_min") * 60) * (-1 if match["sign"] == "-" else 1)
        t_ns: Ints = seconds.astype(np.int64) * NS_PER_S
        t_ns += number("fraction") * 10 ** max(9 - len(match["fraction"] or ""), 0)
        if self.dated:
            dates = np.array([number(group) for group in self._date_groups(match, int(rows[0]))])
            # The calendar is slow, so it is consulted only where the date changes.
            changes = np.flatnonzero(np.append(True, (dates[:, 1:] != dates[:, :-1]).any(axis=0)))
            year, month, day = dates[:, changes]
            year = np.where(year < 100, (year + 30) % 100 + 1970, year)
            months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
            days = months.astype("datetime64[D]") + (day - 1)
            real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months) & (abs(year - 2050) < 150)
            valid[changes] &= real & ((day == month) | (self.order != "either"))
            t_ns += np.repeat(days.astype(np.int64) * DAY_NS, np.diff(changes, append=len(rows)))
        if not valid.all():
            raise BadStamp(int(rows[valid.argmin()]))
        return t_ns

    def _date_groups(self, match: re.Match[str], row: int) -> Sequence[str]:
        if match["year"]:
            return "year", "month", "day"
        if len(match["a"]) == 4 and match["a"].isdigit():
            return "abc"
        if not match["a"].isdigit():
            return "cab"
        if not match["b"].isdigit():
            return "abc" if self.order == "year-first" else "cba"
        if self.order is None:
            raise BadStamp(row)
        return {"month-first": "cab", "year-first": "abc"}.get(self.order, "cba")

    def _past_midnight(self, t_ns: Ints) -> Ints:
        before_ns = self._latest_ns if self._latest_ns > -_LATEST_NS else int(t_ns[0])
        days = np.cumsum(np.diff(t_ns, prepend=before_ns % DAY_NS) < -DAY_NS // 2) + before_ns // DAY_NS
        t_ns = t_ns + days * DAY_NS
        self._latest_ns = int(t_ns[-1])
        return t_ns

    def _to_utc(self, local_ns: Ints, zone: ZoneInfo) -> Ints:
        quarters, index = np.unique(local_ns // _QUARTER_HOUR_NS, return_inverse=True)
        moments = [datetime(1970, 1, 1, tzinfo=zone) + timedelta(minutes=15 * quarter) for quarter in quarters.tolist()]
        first, second = (np.array([_offset_ns(m.replace(fold=fold)) for m in moments])[index] for fold in (0, 1))
        # In the hour that comes twice, a time belongs to the second pass from the row at which the clocks went back.
        latest_ns = np.maximum.accumulate(np.maximum(local_ns, self._latest_ns))
        turned = (first != second) & (local_ns < latest_ns - _OUT_OF_TURN_NS)
        turned_back_ns = np.maximum.accumulate(np.where(turned, local_ns, self._turned_back_ns))
        self._latest_ns, self._turned_back_ns = int(latest_ns[-1]), int(turned_back_ns[-1])
        utc_ns: Ints = local_ns - np.where(local_ns < turned_back_ns + DAY_NS, second, first)
        return utc_ns


def moment_ns(place: str, text: str, options: ReadOptions, order: str | None = None) -> int:
    """One date and time, from a file's header or an option."""
    try:
        return int(DateStamps.of(place, [text], options, order).parse(np.array([text]))[0])
    except BadStamp:
        raise InputError(f"{place}: {text[:40]!r} is not a time; write it as 2024-03-01T12:00:00Z") from None


def start_ns(options: ReadOptions) -> int | None:
    return moment_ns("--start", options.start, replace(options, dates=None)) if options.start else None


def _ascii(cells: Cells) -> NDArray[np.uint8]:
    """Rows by characters, padded with zeros."""
    if cells.dtype.kind == "S":
        return np.ascontiguousarray(cells).view(np.uint8).reshape(len(cells), -1)
    text = cells.astype(f"U{_LONGEST_STAMP}", copy=False)
    width = max(int(np.strings.str_len(text).max()), 1)
    return text.astype(f"U{width}").view(np.uint32).reshape(len(text), width).clip(0, 127).astype(np.uint8)


def _match(shape: str) -> re.Match[str] | None:
    if len(shape) >= _LONGEST_STAMP or shape.isdigit():
        return None
    match = _STAMP.fullmatch(shape)
    if match is None:
        return _TIME_OF_DAY.fullmatch(shape)
    words = [word for word in (match["a"], match["b"]) if word and not word.isdigit()]
    if len(words) > 1 or any(word[:3] not in _MONTHS for word in words):
        return None
    return None if match["year"] and "." in shape[:9] else match


def _date_order(place: str, texts: Sequence[str], mark: str) -> str:
    pairs = [[int(number) for number in re.findall(r"[0-9]+", text)[:2]] for text in texts]
    if any(second > 12 for _, second in pairs):
        return "month-first"
    if mark == "." or any(first > 12 for first, _ in pairs):
        return "day-first"
    unequal = next((text for text, (first, second) in zip(texts, pairs, strict=True) if first != second), None)
    if unequal is None:
        return "either"
    remedy = "give --dates day-first or --dates month-first"
    raise InputError(f"{place}: in {unequal!r} either the day or the month could come first; {remedy}")


def zone_named(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--timezone is {name!r}; give a name such as Europe/Stockholm or UTC") from None


def _offset_ns(moment: datetime) -> int:
    return round((moment.utcoffset() or timedelta()).total_seconds()) * NS_PER_S
