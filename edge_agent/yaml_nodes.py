"""Parses a YAML file to nodes that keep their lines and their text, within limits of size and nesting."""

import re
from pathlib import Path
from typing import Any

import yaml

from firmware_bridge.decoding import encoding_of
from firmware_bridge.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
_HINTS = {
    "mapping values": "check the indentation and that each key above ends in ': ', and quote a value that holds ': '",
    "escape": "put a Windows path in single quotes",
    "alias": "quote a value that starts with *",
    "cannot start": "quote a value that starts with a symbol",
    "another document": "remove the second ---",
    "expected ',' or": "close the bracket, or quote a value that holds a comma, bracket or #",
    "end of stream": "close the quotation mark",
    "expected ':'": "write each setting as key: value, with a space after the colon",
}


class _Composer(yaml.BaseLoader):
    """Leaves every value as text: YAML 1.1 would take `no` for false, `010` for 8 and `12:30` for 750."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_DEPTH} deep", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def compose(path: Path) -> yaml.Node:
    text = _read(path)
    if tab := re.search(r"^ *\t[ \t]*[^\s#]", text, re.MULTILINE):
        raise InputError(f"{path}, line {_line(text[: tab.start()])}: is indented with a tab; use spaces")
    try:
        node: yaml.Node | None = yaml.compose(re.sub("[\t\N{NO-BREAK SPACE}]", " ", text), _Composer)
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(path, error)) from None
    if node is None:
        raise InputError(f"{path}: is empty; start from an example in configs/")
    return node


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path, and that this user may read it") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is over {MAX_BYTES // 1024} kB, too large for settings; name the YAML file first")
    text = re.sub("\r\n?", "\n", data.decode(encoding_of(data) or "utf-8-sig", "replace"))
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text.replace("\ufffd", "\0")):
        line = _line(text[: odd.start()])
        raise InputError(f"{path}, line {line}: has a character that is not text; save the file as UTF-8")
    return text


def _line(text_before: str) -> int:
    return text_before.count("\n") + 1


def _explain(path: Path, error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    hint = next((hint for words, hint in _HINTS.items() if words in problem), "check the indentation")
    opened = error.context_mark and re.search("flow|quoted|simple key", error.context or "")
    mark = error.context_mark if opened else error.problem_mark
    # What the parser quotes from the file could be a password.
    problem = re.sub(r"(?<!expected) '[^']{2,}'", "", problem)
    return f"{path}, line {mark.line + 1 if mark else 1}: is not valid YAML ({problem}); {hint}"
