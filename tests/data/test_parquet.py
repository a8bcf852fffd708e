import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from lossdsl import InputError
from lossdsl.data import FeatureEncoder, as_table, read_table, row_groups, scan_parquet
from lossdsl.data.packing import Packing


def numbers(table, name):
    return np.concatenate([part.numbers(name) for part in table.tables()])


def test_a_folder_is_read_in_the_order_of_its_numbers_without_the_writers_own_files(tmp_path):
    for part in range(12):
        pl.DataFrame({"a": [part] * (part != 5)}, {"a": pl.Int64}).write_parquet(
            tmp_path / f"part.{part}.parquet"
        )
    pl.DataFrame({"a": [12]}).write_parquet(tmp_path / "part.12")
    (tmp_path / "_temporary").mkdir()
    pl.DataFrame({"a": [-1]}).write_parquet(tmp_path / "_temporary" / "part.0.parquet")
    for name in ("_SUCCESS", ".part.0.parquet.crc", "README.txt"):
        (tmp_path / name).write_text("x")
    table = scan_parquet(tmp_path)
    assert numbers(table, "a").tolist() == read_table(tmp_path).numbers("a").tolist()
    assert numbers(table, "a").tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11, 12]
    assert table.head.notes == (f"Skipped what isn't Parquet in {tmp_path}: 'README.txt'.",)


def test_partition_folders_give_back_their_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3], "year": [2023, 2024, 2024], "town": ["São Paulo", "a/b", None]})
    frame.set_axis([5, 3, 9]).to_parquet(tmp_path, partition_cols=["year", "town"])
    table = read_table(tmp_path)
    assert table.names == ("x", "year", "town")
    rows = zip(table.numbers("x"), table.numbers("year"), table.texts("town"), strict=True)
    assert sorted(rows) == [(1, 2023, "São Paulo"), (2, 2024, "a/b"), (3, 2024, None)]
    assert numbers(scan_parquet(tmp_path).select(["year"]), "year").tolist() == [2023, 2024, 2024]


def test_files_may_differ_in_the_order_and_the_width_of_their_columns(tmp_path):
    pq.write_table(
        pa.table({"n": [1, 2], "t": pa.array(["a", "b"]).dictionary_encode()}), tmp_path / "1.parquet"
    )
    pq.write_table(pa.table({"t": pa.nulls(1), "n": [2.5]}), tmp_path / "2.parquet")
    pq.write_table(
        pa.table({"t": pa.array(["c"], pa.large_string()), "n": pa.array([4], "int8")}),
        tmp_path / "3.parquet",
    )
    table = read_table(tmp_path)
    assert table.numbers("n").tolist() == [1, 2, 2.5, 4]
    assert table.texts("t").tolist() == ["a", "b", None, "c"]
    assert table.place(2) == f"{tmp_path / '2.parquet'}, row 1"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": [1]}, r"1.parquet has a column 'b', which .*2.parquet lacks"),
        ({"a": [1], "b": [1], "c": [1]}, r"2.parquet has a column 'c', which .*1.parquet lacks"),
        ({"a": ["x"], "b": [1]}, r"Column 'a' holds string in .*2.parquet, but int64"),
        (b"PAR1 cut short", r"2.parquet is a damaged"),
        (b"", r"2.parquet is a damaged"),
    ],
)
def test_a_file_that_doesnt_fit_is_named(tmp_path, second, message):
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "1.parquet")
    if isinstance(second, bytes):
        (tmp_path / "2.parquet").write_bytes(second)
    else:
        pq.write_table(pa.table(second), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=message):
        scan_parquet(tmp_path)


def test_a_file_that_changes_between_passes_is_an_error(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(10)}), path, row_group_size=5)
    table = scan_parquet(path)
    for rows in (8, 3):
        pq.write_table(pa.table({"a": np.arange(rows)}), path, row_group_size=5)
        with pytest.raises(InputError, match="has changed while"):
            table.whole()


@pytest.mark.parametrize("open_bytes", [1 << 30, 4000])
def test_wide_row_groups_read_the_same_a_few_columns_at_a_time(tmp_path, monkeypatch, open_bytes):
    monkeypatch.setattr(row_groups, "_OPEN_BYTES", open_bytes)
    monkeypatch.setattr(row_groups, "_OPEN_COLUMN_BYTES", 1000)
    monkeypatch.setattr(row_groups, "_MOST_FRAME_ROWS", 170)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 9)), columns=list("abcdefghi"))
    frame = frame.assign(kind=pd.Categorical(rng.choice(["x", "y", None], 1000)), text=frame.a.astype(str))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=300)
    parts = list(scan_parquet(tmp_path / "a.parquet").frames())
    assert max(map(len, parts)) == 170
    assert_frame_equal(pl.concat(parts), pl.read_parquet(tmp_path / "a.parquet"))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("columns", [["kind", "x", "day", "town", "gaps"], ["town", "kind"], ["x", "gaps"]])
def test_packed_features_unpack_to_the_encoders(columns, standardize):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "kind": rng.choice(["a", "b", None], 400),
            "x": rng.normal(size=400),
            "day": [
                datetime.datetime(2020, 1, 1) + datetime.timedelta(int(d))
                for d in rng.integers(900, size=400)
            ],
            "town": [*rng.choice(list("pqrs"), 399), "new"],
            "gaps": np.where(rng.random(400) < 0.2, np.nan, rng.random(400)),
        }
    )
    table = as_table(frame[columns])
    encoder = FeatureEncoder.fit(table, np.arange(300), standardize=standardize)
    packing, rows = Packing(encoder), np.arange(101, 400, 2)
    packed = packing.pack(as_table(frame), rows, np.float32, print)
    np.testing.assert_array_equal(packing.unpack(*packed), encoder.transform(table, rows))


@pytest.mark.parametrize("distinct", [1, 20_000])
def test_a_few_rows_of_a_part_dont_keep_its_text_in_memory(tmp_path, small_parts, distinct):
    pq.write_table(
        pa.table({"text": [f"{row % distinct:0>200}" for row in range(20_000)]}), tmp_path / "a.parquet"
    )
    before = pa.total_allocated_bytes()
    kept = [
        table.take(np.arange(0, len(table), 2)) for table in scan_parquet(tmp_path / "a.parquet").tables()
    ]
    assert pa.total_allocated_bytes() - before < 400_000
    assert kept[-1].texts("text")[-1] == f"{19_998 % distinct:0>200}"


def test_categories_stay_categories_whatever_a_file_with_no_values_guessed(tmp_path):
    def codes(values, index):
        return pa.array(values).dictionary_encode().cast(pa.dictionary(index, pa.string()))

    pq.write_table(
        pa.table({"zip": pa.nulls(1, pa.float64()), "t": pa.nulls(1, pa.float64())}), tmp_path / "0.parquet"
    )
    pq.write_table(pa.table({"zip": codes(["10", "20"], pa.int8()), "t": ["a", "b"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"zip": codes(["30"], pa.int16()), "t": ["a"]}), tmp_path / "2.parquet")
    table = read_table(tmp_path)
    assert table.texts("t").tolist() == [None, "a", "b", "a"]
    assert FeatureEncoder.fit(table.select(["zip"])).input_names[:3] == [
        "zip is 10",
        "zip is 20",
        "zip is 30",
    ]


@pytest.mark.parametrize("read", [read_table, lambda path: scan_parquet(path).whole()])
def test_indexes_offsets_and_wide_decimals(tmp_path, read):
    frame = pd.DataFrame(
        {"when": pd.to_datetime(["2024-01-01T23:00+05:30"])}, pd.MultiIndex.from_tuples([(7, 8)])
    )
    table = pa.Table.from_pandas(frame).append_column(
        "cost", pa.array([Decimal("1.5")], pa.decimal256(50, 2))
    )
    pq.write_table(table, tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet")
    assert table.names == ("when", "cost")
    assert (table.column("when")[0], table.numbers("cost")[0]) == (np.datetime64("2024-01-01T23:00"), 1.5)


def test_links_bring_no_row_twice(tmp_path):
    (tmp_path / "v1").mkdir()
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "v1" / "a.parquet")
    for name, target in {"latest": "v1", "v1/up": "..", "copy.parquet": "v1/a.parquet"}.items():
        (tmp_path / name).symlink_to(target)
    assert len(scan_parquet(tmp_path)) == 2


@pytest.mark.parametrize("cell", ["long" * 2000, [0.5] * 100])
def test_cells_that_the_footer_makes_light_of_count_at_their_size(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(row_groups, "_FRAME_BYTES", 1 << 20)
    monkeypatch.setattr("lossdsl.data.parquet._SMALL_BYTES", 10 << 20)
    pq.write_table(pa.table({"a": [cell] * 1000}), tmp_path / "a.parquet")
    table = scan_parquet(tmp_path / "a.parquet")
    assert table.is_large
    assert max(map(len, table.frames())) < 140


@pytest.mark.parametrize("columns", [["x"], ["x", "kind"], ["x", "amount"]])
@pytest.mark.parametrize("rows", [None, np.arange(1, 100, 2)])
def test_the_parts_of_a_matrix_are_the_whole(monkeypatch, columns, rows):
    monkeypatch.setattr("lossdsl.data.packing._MOST_CELLS", 30)
    # Only the last amount shows that the comma is the decimal mark.
    frame = pd.DataFrame(
        {"x": np.sin(np.arange(100)), "kind": ["a", "b"] * 50, "amount": ["1,234"] * 99 + ["2,5"]}
    )
    table = as_table(frame[columns])
    encoder = FeatureEncoder.fit(table)
    starts, parts = zip(*Packing(encoder).matrices(table, rows, np.float32, print), strict=True)
    assert starts[1] == len(parts[0]) <= 30
    np.testing.assert_array_equal(np.concatenate(parts), encoder.transform(table, rows))
