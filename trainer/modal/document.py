"""Sentences and tables, as text for a terminal or as one printable page."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

from trainer.inspection.description import printable

BEYOND = " *"  # ends a cell that the page sets in bold

_STYLE = """
@page { size: A4; margin: 12mm }
body { font: 9pt/1.35 system-ui, sans-serif; color: #1b1f24; max-width: 186mm; margin: 1em auto; padding: 0 1em }
h1 { font-size: 13pt; overflow-wrap: anywhere }
ul { padding-left: 1.2em; font-size: 10pt }
table { border-collapse: collapse; width: 100%; margin: .8em 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .1em .6em .1em 0; border-bottom: 1px solid #dde1e6 }
strong { color: #b3261e }
img { width: 100%; break-inside: avoid }
small { display: block; color: #555 }
@media print { body { margin: 0; padding: 0 } }
"""


@dataclass(frozen=True)
class Listing:
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Document:
    title: str
    lines: list[str]
    listings: list[Listing]
    notes: list[str]

    def text(self) -> str:
        blocks = [self.lines]
        for listing in (listing for listing in self.listings if listing.rows):
            rows = [listing.headings, *listing.rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            blocks.append(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows])
        return "\n\n".join("\n".join(map(printable, block)) for block in (*blocks, self.notes) if block)

    def html(self, pictures: Mapping[str, bytes]) -> str:
        """`pictures` are PNG files by what they show. The page holds them, and loads nothing."""
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; """
            'img-src data:">',
            f"<title>{escape(self.title)}</title><style>{_STYLE}</style><h1>{escape(self.title)}</h1>",
            f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in self.lines)}</ul>",
        ]
        for listing in (listing for listing in self.listings if listing.rows):
            parts += ["<table><tr>", *(f"<th>{escape(heading)}</th>" for heading in listing.headings), "</tr>"]
            parts += [f"<tr>{''.join(map(_cell, row))}</tr>" for row in listing.rows]
            parts.append("</table>")
        for shows, picture in pictures.items():
            parts.append(
                f'<img alt="{escape(shows)}" src="data:image/png;base64,{base64.b64encode(picture).decode()}">'
            )
        return "\n".join([*parts, *(f"<small>{escape(note)}</small>" for note in self.notes), "</html>\n"])


def plus_minus(value: float, error: float, sign: str = "") -> str:
    """To the second figure of the error."""
    decimals = min(max(1 - math.floor(math.log10(error)), 0), 4) if 0 < error < math.inf else 2
    return f"{value:{sign}.{decimals}f} ± {error:.{decimals}f}"


def _cell(text: str) -> str:
    return f"<td><strong>{escape(text)}</strong></td>" if text.endswith(BEYOND) else f"<td>{escape(text)}</td>"
