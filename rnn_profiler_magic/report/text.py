"""Renders blocks as plain text, for terminals and for front ends without HTML."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator

from rnn_profiler_magic.common import document as d

WIDTH = 100
_GLUE = "\0"  # It stands for a space inside code while wrapping. Printable text has none.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Remove control characters, so that a layer's name or a log cannot drive the terminal."""
    return _UNPRINTABLE.sub("\ufffd", _COLOUR.sub("", text).replace("\r", ""))


def render(blocks: Iterable[d.Block]) -> str:
    return printable("\n".join(line for block in blocks for line in _lines(block)).strip("\n"))


def _wrap(text: str, first: str = "", rest: str = "") -> Iterator[str]:
    """Wrap text, but keep each piece of code on one line, so that it can be pasted."""
    for position, line in enumerate(printable(text).splitlines()):
        wrapped = textwrap.wrap(
            d.CODE.sub(lambda code: code[0].replace(" ", _GLUE), line),
            WIDTH,
            initial_indent=rest if position else first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from (each.replace(_GLUE, " ") for each in wrapped)


def _lines(block: d.Block) -> Iterator[str]:
    match block:
        case d.Headline(text):
            yield text
        case d.Paragraph(text):
            yield from _wrap(text)
        case d.Heading(text):
            yield from ("", text)
        case d.Items(items, is_numbered):
            for number, item in enumerate(items, 1):
                yield from _wrap(item, f"{number:>2}. " if is_numbered else "  - ", "    ")
        case d.Advice(title, text, tag):
            yield from ("", *_wrap(f"{title} [{tag}]")) if title else ()
            yield from _wrap(text if title else f"{text} [{tag}]", "  ", "  ")
        case d.Tiles(tiles):
            yield from _wrap(" · ".join(map(_tile, tiles)))
        case d.Shares(title, parts):
            yield from ("", *_wrap(f"{title}: {', '.join(name for name, _ in parts)}", "", "  "))
        case d.Table():
            yield from _table(block)
        case d.Verbatim(text):
            yield textwrap.indent(text, "    ")
        case d.Folded(title, blocks, "always" | "on request"):
            yield from ("", title)
            for inner in blocks:
                yield from _lines(inner)


def _tile(tile: d.Tile) -> str:
    text = f"{tile.label}: {tile.value}"
    return f"{text} ({tile.detail})" if tile.detail else text


def _table(table: d.Table) -> Iterator[str]:
    rows = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in table.rows]
    count = len(table.columns) - table.has_prose
    lines = [list(table.columns[:count]), *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(count)]
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=False))
        yield ("  " + "  ".join(cells)).rstrip()
        for prose in line[count:]:
            yield from _wrap(prose, "      ", "      ")
