"""Reads CSV and its relatives."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np
import polars as pl

from lossdsl.data.grid import Cells, make_table, read_cells
from lossdsl.data.layout import SAMPLE_ROWS, find_header
from lossdsl.data.table import Array, ReadOptions, Table, counted, quoted
from lossdsl.errors import InputError
from lossdsl.files import as_utf8

# In order of preference: a comma is the likeliest to turn up inside cells.
_SEPARATORS = "\t;|,"
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class _Layout:
    separator: str
    # Padded with empty names if the rows end in a spare separator.
    header: list[str]
    # How many cells the line of names really has, and the lines up to its end.
    named_cells: int
    header_lines: int


def read_delimited(content: bytes, options: ReadOptions) -> Table:
    content, encoding = as_utf8(content, options.source, options.encoding)
    notes = []
    if encoding == "cp1252" and not options.encoding:
        notes.append(f"Read {options.source} as Windows-1252. If its letters look wrong, give --encoding.")
    layout = _find_layout(content, options.source, notes)
    cells, lines = _read_regular(content, layout, options) or _read_irregular(content, layout, options, notes)
    table = make_table(cells, layout.header, options.source, lines, "line")
    return replace(table, notes=(*notes, *table.notes))


def _lines(content: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")


def _records(
    lines: Iterable[str], separator: str, strict_in: str | None = None, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line. Bad quoting is an error if the file is named."""
    after_quote = re.compile(f'" +(?={re.escape(separator)}|$)')
    trimmed = (after_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict_in is not None)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        if strict_in is not None:
            raise InputError(
                f'{strict_in}, line {line}: a cell starts with " but does not end with one. '
                'Close the quote, and write a quote inside it as "".'
            ) from None


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_layout(content: bytes, source: str, notes: list[str]) -> _Layout:
    # Comments and Excel's "sep=;" could pass for names.
    is_remark = re.compile(r'"?sep=.\W*$|```|#[^,;\t|]*$|\s*$').match
    preamble = sum(1 for _ in takewhile(is_remark, _lines(content)))
    head = list(islice(_lines(content), preamble + SAMPLE_ROWS))
    if sum(line.count("\0") for line in head) > sum(map(len, head)) / 4 or "\0" in "".join(head[:1]):
        raise InputError(
            f"{source} is not Parquet, a workbook or UTF-8 text. If it is text, give --encoding."
        )
    head = ["\n" if is_remark(line) else line for line in head]
    samples = {separator: list(_records(head, separator)) for separator in _SEPARATORS}
    split_rows = {mark: _usual_width(row for _, row in sample)[1] for mark, sample in samples.items()}
    separator = max(_SEPARATORS, key=split_rows.__getitem__)
    if sum(len(row) == 1 for _, row in samples[separator]) > split_rows[separator]:
        # There is one column, and some of its cells hold a comma or the like.
        separator = min(_SEPARATORS, key=split_rows.__getitem__)
    starts, rows = [line for line, _ in samples[separator]], [row for _, row in samples[separator]]
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError(f"{source} is empty.")
    if head[0].lstrip().startswith(("{", '[{"', "[\n", "<?xml", "<!", "<html")):
        raise InputError(f"{source} looks like JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    index = find_header(rows, [f"{source}, line {line}" for line in starts])
    if any(cell.strip() for row in rows[:index] for cell in row):
        notes.append(f"Took the column names from {source}, line {starts[index]}, and skipped what is above.")
    header = rows[index]
    spare = _usual_width(rows[index + 1 :])[0] - len(header)
    header_lines = starts[index + 1] - 1 if index + 1 < len(starts) else len(head)
    return _Layout(separator, header + [""] * spare, len(header), header_lines)


def _scan(content: bytes, layout: _Layout, options: ReadOptions, skip_lines: int = 0) -> Cells:
    def body(floats: Collection[str]) -> pl.LazyFrame:
        keys = map(str, range(len(layout.header)))
        schema = {key: pl.Float64 if key in floats else pl.String for key in keys}
        return pl.scan_csv(
            content, has_header=False, separator=layout.separator, skip_lines=skip_lines, schema=schema
        )

    return read_cells(body, layout.header, options, usual_decimal="." if layout.separator == "," else None)


def _read_regular(content: bytes, layout: _Layout, options: ReadOptions) -> tuple[Cells, range] | None:
    """The quick way, for a file with one whole row on each line. Counting proves that it is one."""
    separator = layout.separator.encode()
    if layout.named_cells < len(layout.header) or (b'"' in content and separator + b' "' in content):
        return None
    if b"\r" in content and re.search(rb"\r(?!\n)", content):
        return None
    start, stop = 0, len(content)
    for _ in range(layout.header_lines):
        start = content.find(b"\n", start) + 1 or stop
    while stop > start and content[stop - 1] in b"\r\n":
        stop -= 1
    try:
        cells = _scan(content, layout, options, layout.header_lines)
    except pl.exceptions.PolarsError:
        return None
    columns, height = cells.columns, len(cells.per_row)
    rows = _count(content, "\n", start, stop) + 1
    lines = rows - 1 + content.count(b"\n", stop) + (not content.endswith(b"\n"))
    quoted_separators = sum(
        int(column.spellings.str.count_matches(layout.separator, literal=True).to_numpy() @ column.counts)
        for column in columns
        if not isinstance(column, np.ndarray)
    )
    separators = _count(content, layout.separator, start, stop) - quoted_separators
    if height != lines or separators != rows * (len(columns) - 1):
        return None
    return cells, range(layout.header_lines + 1, layout.header_lines + 1 + height)


def _count(content: bytes, character: str, start: int, stop: int) -> int:
    """As `bytes.count`, which is several times slower."""
    codes = np.frombuffer(content, np.uint8)[start:stop]
    blocks = (codes[offset : offset + _BLOCK_BYTES] for offset in range(0, len(codes), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _read_irregular(
    content: bytes, layout: _Layout, options: ReadOptions, notes: list[str]
) -> tuple[Cells, Array]:
    """Rewrites the rows one by one as a regular file, and names any that don't fit the header."""
    width = len(layout.header)
    fewest = max(position for position, name in enumerate(layout.header, 1) if name.strip())
    regular = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
    writer = csv.writer(regular, delimiter=layout.separator, lineterminator="\n")
    lines = array("q")
    remarks = []
    misfit = None
    body = islice(_lines(content), layout.header_lines, None)
    for line, cells in _records(body, layout.separator, options.source, layout.header_lines + 1):
        if not "".join(cells).strip():
            cells = []
        elif len(cells) == 1 < fewest:
            # One cell on a line is a comment, or a remark if no row follows.
            remarks.append(line)
            misfit = misfit or (None if cells[0].startswith("#") else _misfit(options, line, cells, fewest))
            continue
        elif misfit or len(cells) < fewest or "".join(cells[layout.named_cells :]).strip():
            raise misfit or _misfit(
                options, line, cells, fewest if len(cells) < fewest else layout.named_cells
            )
        writer.writerow(cells if len(cells) == width else (cells + [""] * width)[:width])
        lines.append(line)
    if remarks:
        notes.append(
            f"Skipped {counted(len(remarks), 'line')} of remarks, from {options.source}, line {remarks[0]}."
        )
    regular.flush()
    assert isinstance(regular.buffer, io.BytesIO)
    return _scan(regular.buffer.getvalue(), layout, options), np.asarray(lines)


def _misfit(options: ReadOptions, line: int, cells: list[str], names: int) -> InputError:
    fix = (
        "Put quotes around a cell that holds the separator, or name every column."
        if len(cells) > names
        else "Add the cells that are missing, even if empty."
    )
    return InputError(
        f"{options.source}, line {line}: the row that starts with {quoted(cells[0])} has "
        f"{counted(len(cells), 'cell')}, but the header has {names}. {fix}"
    )
