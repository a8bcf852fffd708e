import datetime
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lossdsl import InputError
from lossdsl.data import FeatureEncoder, as_table


def frame(**columns):
    return as_table(pl.DataFrame(columns, strict=False))


def plain(table, new=None, **options):
    """The encoder's output with no scaling, by input name."""
    encoder = FeatureEncoder.fit(table, standardize=False)
    matrix = encoder.transform(table if new is None else new, dtype=np.float64, **options)
    return dict(zip(encoder.input_names, matrix.T.tolist(), strict=True))


def notes(table):
    return " ".join(FeatureEncoder.fit(table).notes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["array", "fortran", "pandas", "polars"])
def test_standardising_uses_the_training_rows_alone(kind, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal([0, 1e9, -3], [1e-6, 1, 1e6], (30_000, 3))
    rows = rng.permutation(len(X))[:20_000]
    X[np.setdiff1d(np.arange(len(X)), rows)] += [1e-6, 1, 1e6]
    makers = {
        "array": np.asarray,
        "fortran": np.asfortranarray,
        "pandas": pd.DataFrame,
        "polars": pl.DataFrame,
    }
    table = as_table(makers[kind](X))
    encoder = FeatureEncoder.fit(table, rows)
    matrix = encoder.transform(table, dtype=dtype)
    centred = X - [0, 1e9, -3]
    np.testing.assert_allclose(matrix, (centred - centred[rows].mean(0)) / centred[rows].std(0), atol=1e-6)
    np.testing.assert_array_equal(encoder.transform(table, rows, dtype), matrix[rows])
    assert matrix.dtype == dtype and matrix.flags.c_contiguous


def test_weights_act_like_repeated_rows():
    table = frame(a=[1, None, 3, 8], c=["x", "y", "y", "x"])
    weighted = FeatureEncoder.fit(table, np.array([3, 1, 0]), weights=np.array([0.3, 0.2, 0.1]))
    repeated = FeatureEncoder.fit(table, np.array([3, 3, 3, 1, 1, 0]))
    np.testing.assert_allclose([weighted.mean, weighted.scale], [repeated.mean, repeated.scale])


def test_an_array_keeps_its_columns_and_is_never_changed():
    X = np.column_stack([np.arange(20.0), np.full(20, 0.1), np.full(20, np.nan)])
    X.flags.writeable = False
    matrix = FeatureEncoder.fit(as_table(X)).transform(as_table(X + np.array([0, 5, 0])))
    assert matrix.shape == (20, 3) and matrix[:, 0].std() == pytest.approx(1) and not matrix[:, 1:].any()


def test_memory_is_one_copy_at_most():
    X = np.random.default_rng(0).random((1_000_000, 4), np.float32)
    table = as_table(X)
    assert np.shares_memory(FeatureEncoder.fit(table, standardize=False).transform(table), X)
    tracemalloc.start()
    FeatureEncoder.fit(table).transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * X.nbytes


def test_an_array_needs_no_polars():
    script = (
        "import sys; from lossdsl.data import *; t = as_table([[1, 2], [3, None]]);"
        "FeatureEncoder.from_state(*FeatureEncoder.fit(t).state()).transform(t);"
        "print('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_missing_numbers_are_filled_and_flagged():
    training = frame(a=[1, None, 3], b=[2, 4, 6])
    assert plain(training) == {"a": [1, 2, 3], "b": [2, 4, 6], "a is missing": [0, 1, 0]}
    assert "1 missing value" in notes(training)
    heard = []
    assert plain(training, frame(a=[5], b=[None]), tell=heard.append) == {
        "a": [5],
        "b": [4],
        "a is missing": [0],
    }
    assert "'b'" in heard[0]


def test_categories_come_from_the_training_rows_and_new_ones_are_average():
    table = frame(c=["b", " a", "b", None, "new"])
    encoder = FeatureEncoder.fit(table, np.arange(4), standardize=False)
    heard = []
    matrix = encoder.transform(table, tell=heard.append)
    assert encoder.input_names == ["c is a", "c is b", "c is missing"]
    assert matrix.tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.25, 0.5, 0.25]]
    assert "'new'" in heard[0] and "row 4" in heard[0]


@pytest.mark.parametrize("new", [["007", "12"], [7, 12], [7.0, 12.0], ["7", "12.0"]])
def test_a_category_column_stays_one_when_it_looks_numeric(new):
    encoded = plain(frame(c=["007", "12", "x", "y", "z"]), frame(c=new))
    assert (encoded["c is 007"], encoded["c is 12"], encoded["c is x"]) == ([1, 0], [0, 1], [0, 0])


def test_a_number_column_stays_one_when_it_looks_like_text():
    assert plain(frame(a=[1, 2]), frame(a=["007", "NA"])) == {"a": [7, 1.5]}
    with pytest.raises(InputError, match="row 0, column 'a': 'many' is not a number"):
        plain(frame(a=[1, 2]), frame(a=["many"]))


def test_mostly_numeric_text_is_an_error_until_it_is_declared():
    table = frame(rooms=["1", "2", "3", "4+"])
    with pytest.raises(InputError, match=r"row 3, column 'rooms': '4\+'.*--categorical"):
        FeatureEncoder.fit(table)
    assert plain(table.with_categorical(["rooms"]))["rooms is 4+"] == [0, 0, 0, 1]
    assert plain(frame(zone=[1.0, 2.0]).with_categorical(["zone"])) == {
        "zone is 1": [1, 0],
        "zone is 2": [0, 1],
    }


def test_two_spellings_of_a_category_are_pointed_out_and_matched_later():
    assert "'Red', 'red'" in notes(frame(c=["Red", "Red", "red", "Blue"]))
    assert plain(frame(c=["Red", "Blue"]), frame(c=["RED"]))["c is Red"] == [1]


def test_many_categories_never_explode():
    rng = np.random.default_rng(0)
    towns = {f"town{i}": [f"t{n}" for n in rng.zipf(1.3, 3000)] for i in range(12)}
    assert FeatureEncoder.fit(frame(**towns)).width <= 900
    encoded = plain(frame(town=towns["town0"]), frame(town=["t1", "never"]))
    assert len(encoded) == 100 and encoded["town is t1"] == [1, 0] and encoded["town is rare"] == [0, 1]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("name", [f"person {i}" for i in range(40)], "ID or free text"),
        ("CustomerId", [i * 7919 % 1009 for i in range(40)], "row number or an ID"),
        ("entry", list(range(1, 41)), "row number or an ID"),
        ("same", ["x"] * 40, "the same"),
        ("nothing", [None] * 40, "empty"),
        ("day", ["01/02/2024", "03/04/2024"] * 20, "day or the month"),
    ],
)
def test_useless_columns_are_set_aside_with_a_word(name, values, reason):
    table = frame(**{name: values, "x": np.sin(np.arange(40))})
    encoder = FeatureEncoder.fit(table, np.arange(40)[::-2])
    assert encoder.columns == ["x"] and name in encoder.notes[0] and reason in encoder.notes[0]
    assert encoder.transform(table.select(["x"])).shape == (40, 1)


def test_measures_are_not_taken_for_ids():
    distinct = [i * 7919 % 1009 for i in range(40)]
    table = frame(paid=distinct, year=range(1980, 2020), t=range(40), store_id=[1, 2] * 20, id=range(40))
    assert FeatureEncoder.fit(table).columns == ["paid", "year", "t", "store_id"]
    assert "id" in FeatureEncoder.fit(table.with_wanted(["id"])).columns


DAYS = [datetime.datetime(2023, 1, 1, 6) + datetime.timedelta(days=11 * i, hours=i) for i in range(40)]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d/%m/%Y %H:%M", "%d %b %Y %H:%M"]
)
def test_dates_in_text_are_dates(form):
    expected = plain(frame(when=DAYS))
    assert len(expected) == 7 and expected["when"][0] == 19358.25
    actual = plain(frame(when=[day.strftime(form) for day in DAYS]))
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    "values", [["1.2.3", "1.10.12"], ["2010-11", "2011-12", "2012-13"], ["10-19", "1-5"]]
)
def test_what_only_resembles_dates_is_categories(values):
    assert FeatureEncoder.fit(frame(c=values)).category_columns == ["c"]


def test_dates_are_read_as_in_training():
    training = frame(day=["13/01/1970", "01/02/1970"])
    assert plain(training, frame(day=["02/01/1970", "1970-01-03"]))["day"] == [1, 2]
    assert plain(training, frame(day=["02.01.1970"]))["day"] == [1]
    with pytest.raises(InputError, match="row 1, column 'day': '01/13/1970' is not a date like 31/12/2024"):
        plain(training, frame(day=["01/02/1970", "01/13/1970"]))
    with pytest.raises(InputError, match="row 2, column 'day': 'soon' is not a date"):
        plain(frame(day=["2024-01-02", "2024-01-03", "soon"]))


def test_columns_are_matched_by_name_and_arrays_by_position():
    training = frame(**{"Floor area": [1, 2], "b": [3, 4]})
    expected = {"Floor area": [5], "b": [6]}
    assert plain(training, frame(B=[6], other=["x"], floor_area=[5])) == expected
    assert plain(training, as_table([[5, 6]])) == expected
    with pytest.raises(InputError, match=r"no column 'Floor area'. Did you mean 'floor ara'"):
        plain(training, frame(**{"floor ara": [5], "b": [6]}))
    with pytest.raises(InputError, match="3 columns, but the model was trained on 2"):
        plain(training, as_table([[5, 6, 7]]))
    with pytest.raises(InputError, match="'a', 'A'"):
        plain(frame(a=[1, 2], A=[3, 4]), frame(a=[1]))


@pytest.mark.parametrize("standardize", [False, True])
def test_infinite_and_overflowing_values_are_named(standardize):
    good, bad = frame(a=[1, 2, 3.0], b=[1, 2, 3.0]), frame(a=[1, 2, 1e300], b=[1, -np.inf, 3])
    with pytest.raises(InputError, match="row 1, column 'b': an infinite value"):
        FeatureEncoder.fit(bad, np.array([2, 1]), standardize=standardize)
    encoder = FeatureEncoder.fit(good, standardize=standardize)
    with pytest.raises(InputError, match="row 1, column 1: an infinite value"):
        encoder.transform(as_table(np.array([[1, 2], [3, np.inf]], np.float32)))
    with pytest.raises(InputError, match=r"row 2, column 'a': 1e\+300 is too large"):
        encoder.transform(bad, np.array([0, 2]))


MIXED = {
    "n": [1, None, 3, 4],
    "c": ["a", "b", None, "a"],
    "flag": [True, False, None, True],
    "when": [*DAYS[:3], None],
    "took": [datetime.timedelta(seconds=s) for s in (1, 2, 3, 90)],
}


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"c": "category", "when": object, "n": object}),
        lambda table: table.assign(when=table["when"].dt.tz_localize("Asia/Tokyo")).set_axis([9, 3, 5, 1]),
    ],
)
def test_pandas_and_polars_agree(change):
    expected = plain(frame(**MIXED))
    assert expected["took"] == [1, 2, 3, 90] and expected["flag is missing"] == [0, 0, 1, 0]
    actual = plain(as_table(change(pd.DataFrame(MIXED))))
    assert list(actual) == list(expected)
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-9, rtol=0)


def test_pandas_needs_no_pyarrow():
    script = (
        "import sys; sys.modules['pyarrow'] = None; import pandas; from lossdsl.data import *;"
        "print(FeatureEncoder.fit(as_table(pandas.DataFrame({'c': ['a', 'b', None]}))).width)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3\n"


def test_the_state_survives_json():
    table = frame(**MIXED)
    encoder = FeatureEncoder.fit(table)
    description, arrays = encoder.state()
    restored = FeatureEncoder.from_state(json.loads(json.dumps(description, allow_nan=False)), arrays)
    np.testing.assert_array_equal(restored.transform(table), encoder.transform(table))
    with pytest.raises(ValueError, match="don't match"):
        FeatureEncoder.from_state(description, {**arrays, "mean": arrays["mean"][1:]})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3]], "differ in length"),
        ([{"a": 1}, {"a": 2}], "data frame first"),
        ("houses.csv", "not str"),
        (np.ones((2, 2), complex), "complex"),
        (np.ones((0, 2)), "no rows"),
        (np.ones((2, 0)), "no feature columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns called 'a'"),
        (pd.DataFrame({"a": ["x", "x"]}), "No column is left"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        FeatureEncoder.fit(as_table(data))


@pytest.mark.parametrize("form", ["%a, %d %b %Y", "%A, %B %d, %Y", "%d%b%Y", "%B %Y", "%b %Y"])
def test_dates_with_names_of_months_and_days(form):
    dates = [datetime.date(2020 + month // 12, 1 + month % 12, 1) for month in range(30)]
    assert plain(frame(when=[date.strftime(form) for date in dates])) == plain(frame(when=dates))


def test_times_of_day_are_a_trend_and_a_daily_cycle():
    inputs = plain(
        frame(at=["00:00", "6:00", "12:00:00", "6:00 PM", "23:15", *(f"1:{m}" for m in range(10, 20))])
    )
    assert inputs["at"][:5] == [0, 0.25, 0.5, 0.75, 23.25 / 24]
    assert inputs["at: sine of day"][:4] == pytest.approx([0, 1, 0, -1])


@pytest.mark.parametrize("cells", [["USD 1.50", "USD -2"], ["R$ 1,50", "-R$ 2"], ["1.5 EUR", "–2 EUR"]])
def test_amounts_in_a_named_currency_are_numbers(cells):
    assert frame(cost=cells).labels("cost").tolist() == [1.5, -2]


def test_words_with_digits_in_them_are_categories():
    cells = ["Store 1", "Store 2", "Model 2020", "Model 2021", "Info", "16:10"]
    assert list(plain(frame(v=cells))) == [f"v is {cell}" for cell in sorted(cells)]


def test_times_and_durations_read_alike_in_any_dtype():
    times = [datetime.time(hour, 30) for hour in range(24)]
    assert plain(frame(at=times)) == plain(frame(at=[time.strftime("%H:%M") for time in times]))
    spans = pd.DataFrame({"span": pd.to_timedelta([60, 90, 150], "s")})
    assert plain(as_table(spans.astype(object))) == plain(as_table(spans)) == {"span": [60, 90, 150]}
