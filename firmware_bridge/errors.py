"""Mistakes that a user can mend."""


class SpanwardError(Exception):
    """Anything that goes wrong for a reason outside Spanward."""


class InputError(SpanwardError):
    """Bad input, told in one line: the place, the value and the remedy."""


class SettingError(InputError):
    """A setting that is wrong. The loader adds the file and line of `key`, a dotted path from the top of the file."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key} {problem}")
        self.key = key
