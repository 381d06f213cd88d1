"""A profile's lines as text and as HTML."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

_MOST_ROWS = 25
_MOST_LISTED = 3
_WIDEST_SOURCE = 60
_HEADINGS = ("line", "forward ms", "backward ms", "saved bytes", "ran on", "source")
_IS_NUMBER = (False, True, True, True, False, False)


class Line(NamedTuple):
    """What one line of the user's code cost, apart from the user's functions that it called."""

    file: str
    line: int
    source: str
    forward: float
    """Seconds, over all the times that it ran."""
    backward: float
    """Seconds in backward passes over it, of any order."""
    saved: int
    """The most bytes that one gradient kept for it."""
    engines: tuple[str, ...]
    """The engines, and the steps of compiled programs, that ran it."""


def _short(engines: Sequence[str]) -> str:
    """Return the engines as one text, with the kernels of each program together, and its Python calls too."""
    groups: dict[tuple[str, str], list[str]] = {}
    for engine in engines:
        match = re.fullmatch(r"(kernel) (\d+)( of .*)|(Python call) (.*)()", engine)
        kind, member, owner = [part for part in match.groups() if part is not None] if match else (engine, "", "")
        groups.setdefault((kind, owner), []).append(member)
    texts = []
    for (kind, owner), members in groups.items():
        members.sort(key=lambda member: (len(member), member))
        listed = f"{kind}{'s' * (len(members) > 1)} {', '.join(members)}".strip()
        texts.append(f"{listed if len(members) <= _MOST_LISTED else f'{len(members)} {kind}s'}{owner}")
    return "; ".join(texts)


def _sums(lines: Sequence[Line]) -> list[str]:
    forward, backward = (1000 * sum(getattr(line, field) for line in lines) for field in ("forward", "backward"))
    saved = sum(line.saved for line in lines)
    return [f"{forward:.3f}", f"{backward:.3f}" if backward else "", f"{saved:,}" if saved else ""]


def _rows(lines: Sequence[Line], places: Sequence[str]) -> list[Sequence[str]]:
    shown = zip(lines[:_MOST_ROWS], places, strict=False)
    rows: list[Sequence[str]] = [(place, *_sums([line]), _short(line.engines), line.source) for line, place in shown]
    if rest := lines[_MOST_ROWS:]:
        rows.append((f"{len(rest)} more", *_sums(rest), "", ""))
    return [*rows, ("total", *_sums(lines), "", "")]


def as_text(lines: Sequence[Line], places: Sequence[str]) -> str:
    """Return the table for a terminal. `places` has what each line is called."""
    rows = [_HEADINGS, *_rows(lines, places)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def text(row: Sequence[str]) -> str:
        *cells, source = row
        padded = [x.rjust(n) if right else x.ljust(n) for x, n, right in zip(cells, widths, _IS_NUMBER, strict=False)]
        return "  ".join([*padded, source if len(source) <= _WIDEST_SOURCE else f"{source[: _WIDEST_SOURCE - 3]}..."])

    return "\n".join(text(row).rstrip() for row in rows)


def as_html(lines: Sequence[Line], places: Sequence[str]) -> str:
    """Return the table for a notebook."""

    def row(cells: Sequence[str], tag: str) -> str:
        # A notebook would take text between dollar signs for a formula.
        texts = [html.escape(cell).replace("$", "<span>$</span>") for cell in cells]
        texts[-1] = f"<code>{texts[-1]}</code>" if tag == "td" and texts[-1] else texts[-1]
        sides = ["right" if right else "left" for right in _IS_NUMBER]
        parts = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for text, side in zip(texts, sides, strict=True))
        return f"<tr>{''.join(parts)}</tr>\n"

    body = "".join(row(cells, "td") for cells in _rows(lines, places))
    return f"<table>\n<thead>{row(_HEADINGS, 'th')}</thead>\n<tbody>\n{body}</tbody>\n</table>"
