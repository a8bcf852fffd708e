"""Opens a table file of any supported kind."""

import os
from dataclasses import replace
from pathlib import Path

from lossdsl.data.convert import as_table
from lossdsl.data.table import Table

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(path: str | os.PathLike[str]) -> Table:
    import polars as pl

    table = as_table(pl.read_csv(Path(path), infer_schema_length=None))
    return replace(table, source=str(path), row_numbers=range(2, len(table) + 2), row_word="line")
