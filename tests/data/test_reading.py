import datetime
import gzip
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from lossdsl import InputError
from lossdsl.data import read_table

CLEAN = "town,größe,price\nZürich,1.5,1200\nSão Paulo,,3400.25\nZürich,-0.125,56\nOslo,7,78\n"
CONTENT = {
    "town": ["Zürich", "São Paulo", "Zürich", "Oslo"],
    "größe": [1.5, None, -0.125, 7],
    "price": [1200, 3400.25, 56, 78],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t[1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def content(table):
    return {name: [None if v != v else v for v in table.labels(name).tolist()] for name in table.names}


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("3400", "3.400"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200").replace("3400", "3\u202f400"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("3400.25", '"3,400.25"'),
    "currency": CLEAN.replace("1200", "$1200").replace("3400", "$3400"),
    "minus sign": CLEAN.replace("-", "−"),
    "accounting": CLEAN.replace("-0.125", "(0.125)"),
    "trailing minus": CLEAN.replace("-0.125", "0.125-"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": GERMAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1).replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": 'Prices, by "town"\n\n' + CLEAN,
    "title with commas": "Prices, by town, in euros, as of today\n" + CLEAN,
    "long preamble": "# licence\n" * 150 + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "export details": "Exported;2024-01-02\nRows;4\n\n" + GERMAN,
    "group names": "where,what,what\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "comments": "# made today\n" + CLEAN.replace("Oslo", "# checked\nOslo"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,\n",
    "NA": CLEAN.replace(",,", ",NA,"),
    "dash": CLEAN.replace(",,", ",-,"),
    "spaces": each_line(lambda line: " " + line.replace(",", " , ") + " "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaced quotes": each_line(lambda line: '"' + line.replace(",", '" , "') + '"'),
    "spare separator": each_line(lambda line: line + ","),
    "spare separator in rows": each_line(lambda line: line + ",").replace("price,", "price"),
    "totals": CLEAN + "Total,8.375,4734.25\n",
    "totals with no label": CLEAN + ",8.375,4734.25\n",
    "remark": CLEAN + "Source: the town halls\n",
    "padded remark": CLEAN + ",,\nSource: the town halls,,\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert content(read(SAVED_AS[form])) == CONTENT


@pytest.mark.parametrize(
    ("form", "said"),
    [("title", "line 3"), ("totals", "totals at .*line 6"), ("remark", "line 6"), ("windows-1252", "1252")],
)
def test_what_is_skipped_or_chosen_is_said(read, form, said):
    assert re.search(said, " ".join(read(SAVED_AS[form]).notes))
    assert read(CLEAN).notes == ()


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a,b\n1,x\n2,y\n", [2, 3]),
        ("Title\n\na,b\n1,x\n\n2,y\n", [4, 6]),
        ('"a\nz",b\n1,"x\n\ny"\n2,y\n', [3, 6]),
        ('a,b\n1,5" disk\n2,3" disk\n', [2, 3]),
        ("a,b\nNA,NA\n,\n2,y\n", [2, 4]),
    ],
)
def test_rows_know_their_lines(read, text, lines):
    table = read(text)
    assert [table.place(row) for row in range(len(table))] == [f"{table.source}, line {n}" for n in lines]


@pytest.mark.parametrize("cell", ["about 3", "3..1", "#DIV/0!", "1O0"])
@pytest.mark.parametrize("row", [0, 700])
def test_a_bad_cell_among_numbers_is_named(read, cell, row):
    cells = [f"{i}.5" for i in range(1000)]
    cells[row] = cell
    table = read("a,b\n" + "".join(f"{c},1\n" for c in cells))
    with pytest.raises(InputError, match=re.escape(f"line {row + 2}, column 'a': '{cell}' is not a number")):
        table.labels("a")


def test_a_late_fraction_among_whole_numbers_is_kept(read):
    rows = "1;2\n" * 500
    assert read(f"a;b\n{rows}1,5;2\n").numbers("a")[-1] == 1.5
    assert read(f"a;b\n{rows}1.5;2\n").numbers("a")[-1] == 1.5


def test_a_mark_that_could_be_either_is_asked_about(read):
    text = "a;b\n1.234;1\n56;2\n"
    with pytest.raises(InputError, match=r"line 2, column 'a': '1.234' could be 1.234 or 1234.*--decimal"):
        read(text).numbers("a")
    assert read(text, decimal=",").numbers("a")[0] == 1234
    assert read(text, decimal=".").numbers("a")[0] == 1.234
    assert read(text + "7;2,5\n").numbers("a")[0] == 1234


def test_percentages_are_fractions_and_units_never_mix(read):
    assert read("a,b\n12.5%,1\n0,1\n3 %,2\n").numbers("a").tolist() == [0.125, 0, 0.03]
    for cells in (["12%", "13"], ["$12", "€13"]):
        with pytest.raises(InputError, match=r"line 3.*one unit"):
            read(f"a,b\n{cells[0]},1\n{cells[1]},2\n").numbers("a")
    with pytest.raises(InputError, match="unit 'kg'"):
        read("a,b\n" + "".join(f"{i}.5 kg,1\n" for i in range(20))).labels("a")


def test_codes_keep_their_spelling(read):
    table = read("zip,long,v\n007,12345678901234567891,1.10\n12,12345678901234567892,1.1\n", as_text=["V"])
    assert table.labels("zip").tolist() == ["007", "12"]
    assert table.labels("long").tolist() == ["12345678901234567891", "12345678901234567892"]
    assert table.texts("v").tolist() == ["1.10", "1.1"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("a,b\nx,x\ny,z\n", {"a": ["x", "y"], "b": ["x", "z"]}),
        ("Title\n\na,b\nx,y\ny,z\n", {"a": ["x", "y"], "b": ["y", "z"]}),
        ("0,1,2\n4,3,9\n", {"0": [4], "1": [3], "2": [9]}),
        ("land,2019,2020\nx,3,9\n", {"land": ["x"], "2019": [3], "2020": [9]}),
        (",a\n0,5\n1,6\n", {"unnamed_1": [0, 1], "a": [5, 6]}),
        (",a,b\n0,NA,2\n1,5,6\n", {"unnamed_1": [0, 1], "a": [None, 5], "b": [2, 6]}),
        ("#,a\n1,None\n2,Mild\n", {"#": [1, 2], "a": ["None", "Mild"]}),
        ('a,b\n"x, y",1\nz;w,2\n', {"a": ["x, y", "z;w"], "b": [1, 2]}),
        ("weight, kg;n\n1,5;2\n", {"weight, kg": [1.5], "n": [2]}),
        ("By,me\n\na,b\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\n1,x\n2,y\n3,Total\n4,Total\n", {"a": [1, 2, 3, 4], "b": ["x", "y", "Total", "Total"]}),
    ],
)
def test_unusual_tables(read, text, expected):
    assert content(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b", "no rows"),
        ("1.5,2,x\n3,4,y\n", "line 1 holds numbers"),
        ("a,b,a\n1,2,3\n", "2 columns called 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3.* 2 cells, but the header has 3"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4.* 2 cells"),
        ("a,b,c\n1,2,3\nstray\n6,7,8\n", "line 3.* 1 cell,"),
        ("a,b\n1,2\n3,4\n5,6,5\n", "line 4.* 3 cells, but the header has 2"),
        ("a,b,c\n1,2\n3,4\n5,6\n", "line 2.* 2 cells, but the header has 3"),
        ("a,b\n1,5,2\n3,5,4\n", "line 2.* 3 cells"),
        ('a,b\n1,"x\n2,y\n', 'line 2: a cell starts with "'),
        ('[{"a": 1, "b": 2}]', "JSON"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (bytes(range(256)), "not text in UTF-8"),
        (gzip.compress(CLEAN.encode())[:30], "damaged gzip"),
        (b"PAR1\0\0\0\0 cut short", "damaged Parquet"),
        (b"PK\x03\x04 cut short", "not a workbook"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@given(st.text(alphabet='ab1.,;"\n\r\t #', max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    try:
        table = read_table(path)
    except InputError as error:
        assert "any.csv" in str(error)
    else:
        assert {len(column) for column in table.columns} == {len(table)}


@pytest.mark.parametrize("word", ["é", "Бодо", "俊寸", "👩\u200d🔧", "a\x1b[31m", "87 ℃, 10 µm"])
def test_utf8_is_never_taken_for_another_encoding(read, word):
    assert read(f'a,b\n"{word}",1\n').labels("a").tolist() == [word]


def test_minus_signs_alone_leave_a_file_utf8(read):
    table = read("kind,change\n" + "".join(f"Adelie,−0.{i}\n" for i in range(1, 40)))
    assert table.numbers("change")[0] == -0.1 and table.notes == ()


def test_one_leading_zero_does_not_turn_numbers_into_codes(read):
    assert read("age,b\n07,1\n" + "9,1\n31,1\n" * 5).labels("age").tolist()[:3] == [7, 9, 31]


def test_an_encoding_can_be_named(read):
    assert read("a,b\nБодо,1\n".encode("cp1251"), encoding="windows-1251").labels("a").tolist() == ["Бодо"]
    assert content(read(CLEAN.encode("utf-16-le"), encoding="utf-16-le")) == CONTENT
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        read(CLEAN, encoding="klingon")


def test_a_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "houses.csv").touch()
    with pytest.raises(InputError, match=r"no file .*house.csv. Did you mean 'houses.csv'"):
        read_table(tmp_path / "house.csv")
    with pytest.raises(InputError, match="is a folder with no Parquet file"):
        read_table(tmp_path)


def test_parquet(tmp_path):
    pl.DataFrame(CONTENT, strict=False).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert content(table) == CONTENT
    assert table.place(1).endswith("t.parquet, row 2")


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for position, cell in enumerate(row, 1):
                    if cell == "#DIV/0!":
                        sheet.write_formula(number, position, "=1/0", None, cell)
                    else:
                        sheet.write(number, position, cell)
    return path


def test_a_workbook_with_a_cover_a_title_and_a_gap(tmp_path):
    rows = [[], ["Prices"], [], list(CONTENT), *zip(*CONTENT.values(), strict=True)]
    rows.insert(6, [])
    path = write_workbook(tmp_path / "t.xlsx", cover=[["Report"]], data=rows, other=[["a", "b"], [1, 2]])
    table = read_table(path)
    assert content(table) == CONTENT
    assert table.place(2).endswith("t.xlsx, row 8")
    assert "sheet 'data'" in table.notes[0]
    assert content(read_table(path, sheet="other")) == {"a": [1], "b": [2]}
    with pytest.raises(InputError, match="no sheet 'nope'"):
        read_table(path, sheet="nope")


def test_workbook_cells_keep_their_values(tmp_path):
    rows = [
        ["x", "code", "day", "flag", "ratio"],
        [1.23456789012345e-12, "007", datetime.date(2024, 2, 1), True, 1],
        [1e20, "12", datetime.date(2024, 2, 13), False, "#DIV/0!"],
        [-1.23456789012345e-12, "12", None, False, 2],
        [1 / 3, "12", None, False, 2],
    ]
    table = read_table(write_workbook(tmp_path / "t.xlsx", data=rows))
    assert table.numbers("x").tolist() == [row[0] for row in rows[1:]]
    assert table.labels("code").tolist() == ["007", "12", "12", "12"]
    assert table.texts("day")[0].startswith("2024-02-01")
    assert table.numbers("flag").tolist() == [1, 0, 0, 0]
    with pytest.raises(InputError, match="row 3, column 'ratio': '#DIV/0!' is not a number"):
        table.labels("ratio")


def test_the_example_files_read_as_polars_reads_them():
    for path in (Path(__file__).parents[2] / "examples" / "data").glob("*.csv"):
        table = read_table(path)
        for series in pl.read_csv(path, infer_schema_length=None):
            np.testing.assert_array_equal(table.labels(series.name), series.to_numpy())


@pytest.mark.parametrize(
    ("cell", "value"),
    [("NA", None), ("nan", None), ("", None), (" 2.5 ", 2.5), ('"1,234.5"', 1234.5), ("-", None)],
)
def test_an_untidy_cell_far_below_plain_ones_is_read(read, cell, value):
    table = read("a,b\n" + "1.5,x\n" * 300 + f"{cell},y\n0.25,x\n")
    assert content(table) == {"a": [1.5] * 300 + [value, 0.25], "b": ["x"] * 300 + ["y", "x"]}


def test_a_bad_cell_far_below_plain_ones_is_named(read):
    with pytest.raises(InputError, match=r"line 302, column 'a': '1\.5x' is not a number"):
        read("a,b\n" + "1.5,x\n" * 300 + "1.5x,y\n").numbers("a")


def test_codes_far_below_whole_numbers_keep_their_zeros(read):
    table = read("zip,b\n" + "90210,1.5\n" * 300 + "02134,2.5\n")
    assert table.labels("zip").tolist() == ["90210"] * 300 + ["02134"]
