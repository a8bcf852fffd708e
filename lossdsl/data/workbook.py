"""Reads a sheet of an Excel workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree

import fastexcel
import polars as pl

from lossdsl.data.grid import make_table, read_cells
from lossdsl.data.layout import SAMPLE_ROWS, find_header
from lossdsl.data.table import ReadOptions, Table, listed, quoted
from lossdsl.errors import InputError

_ERROR_CELL = re.compile(rb'<c r="([A-Z]+)([0-9]+)"[^>]* t="e"[^>]*(?<!/)>.*?<v>([^<]*)</v>', re.DOTALL)
# How the reader spells a number cell.
_ROUNDED_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?$"


def read_workbook(content: bytes, options: ReadOptions) -> Table:
    try:
        book = fastexcel.read_excel(content)
        sheet = _choose_sheet(book, options)
        cells = _cells(book, sheet, content)
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise InputError(
            f"{options.source} is not a workbook that can be read. It may be damaged, protected by a "
            "password, or a zip archive to unpack first."
        ) from None
    head = cells.head(SAMPLE_ROWS).fill_null("").rows()
    if not any(cell.strip() for row in head for cell in row):
        raise InputError(f"Sheet {quoted(sheet.name)} of {options.source} is empty.")
    index = find_header(head, [f"{options.source}, row {number}" for number in range(1, len(head) + 1)])
    # Number cells have been spelt with a point, whatever the text cells use.
    body = read_cells(lambda _: cells[index + 1 :].lazy(), head[index], replace(options, decimal=None), ".")
    table = make_table(body, head[index], options.source, range(index + 2, cells.height + 1), "row")
    notes = []
    if len(book.sheet_names) > 1 and options.sheet is None:
        notes.append(f"Read sheet {quoted(sheet.name)} of {listed(book.sheet_names)}. --sheet picks another.")
    if any(cell.strip() for row in head[:index] for cell in row):
        notes.append(
            f"Took the column names from {options.source}, row {index + 1}, and skipped what is above."
        )
    return replace(table, notes=(*notes, *table.notes))


def _choose_sheet(book: fastexcel.ExcelReader, options: ReadOptions) -> fastexcel.ExcelSheet:
    """The sheet asked for, or else the first visible one that is more than a cover page."""
    if options.sheet is not None and options.sheet not in book.sheet_names:
        raise InputError(
            f"{options.source} has no sheet {quoted(options.sheet)}, only {listed(book.sheet_names)}."
        )
    names = book.sheet_names if options.sheet is None else [options.sheet]
    sheets = (_load(book, name, "string") for name in names)
    tables = (sheet for sheet in sheets if sheet.visible == "visible" and sheet.width > 1)
    return next(tables, None) or _load(book, names[0], "string")


def _load(book: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, schema_sample_rows=None)


def _cells(book: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet, content: bytes) -> pl.DataFrame:
    """Every cell as text. The reader rounds numbers to nine decimals in text, so they are read apart."""
    columns = {}
    numbers = pl.DataFrame(_load(book, sheet.name, "float"))
    for info, text, number in zip(sheet.selected_columns, pl.DataFrame(sheet), numbers, strict=True):
        exact = number.cast(pl.String).str.strip_suffix(".0")
        rounded = (
            text.str.contains(_ROUNDED_NUMBER) & (text.cast(pl.Float64, strict=False) != number)
        ).fill_null(False)
        rounded |= (number.abs() >= 1e15).fill_null(False) & text.str.ends_with("00").fill_null(False)
        columns[info.absolute_index] = exact.zip_with(rounded, text)
    for column, row, error in _error_cells(content, sheet.name):
        if column in columns and row < len(columns[column]):
            columns[column][row] = error
    return pl.DataFrame({str(position): column for position, column in columns.items()})


def _error_cells(content: bytes, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The column, row and text of each #DIV/0! or the like, which the reader passes off as empty."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        entries = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")
        entry = next(entry for entry in entries if entry.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    for letters, row, error in _ERROR_CELL.findall(xml) if b't="e"' in xml else ():
        column = sum(26**place * (letter - ord("A") + 1) for place, letter in enumerate(reversed(letters)))
        if error != b"#N/A":
            yield column - 1, int(row) - 1, error.decode()
