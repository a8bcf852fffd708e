import subprocess
import sys
from pathlib import Path

import pytest

import lossdsl

TRAIN = "train mse boston.csv --target medv --out m"

MISTAKES = {
    "train '(pred - label' boston.csv --target medv --out m": "^",
    "train 'sqr(pred - label)' boston.csv --target medv --out m": "sqrt",
    "train 'abs(pred - label)/delta' boston.csv --target medv --out m": "--set delta=",
    "train 'abs(pred - label)/rm' boston.csv --target medv --out m": "--column rm",
    "train boston.csv mse --target medv": "FORMULA comes first",
    "train my.loss boston.csv --target medv": "no file my.loss",
    "train mse bostn.csv --target medv --out m": "Did you mean 'boston.csv'",
    "train mse boston.csv --target mdv --out m": "Did you mean 'medv'",
    "train mse boston.csv": "--target",
    "train mse": "DATA",
    "train mse bad.csv --target medv --out m": "line 3, column 'rm': 'six' is not a number",
    "train huber boston.csv --target medv --set delat=1": "Did you mean 'delta'",
    "train huber boston.csv --target medv --set delta=rm": "--column delta=",
    "train huber boston.csv --target medv --set delta=1 --column delta=rm": "twice",
    f"{TRAIN} --drop nx": "Did you mean 'nox'",
    f"{TRAIN} --features medv,rm": "is a target",
    f"{TRAIN} --hidden big": "64,32",
    f"{TRAIN} --epochs many": "whole number",
    f"{TRAIN} --activation rleu": "Did you mean 'relu'",
    f"{TRAIN} --epoch 3": "--epochs",
    f"{TRAIN} --test bad.csv": "bad.csv, line 3",
    f"{TRAIN} --test penguins.csv": "lacks columns",
    f"{TRAIN} --plot fit.bmp": ".png",
    f"{TRAIN} --plot nowhere/fit.png": "no folder nowhere",
    f"{TRAIN} --out nowhere/m": "no folder nowhere",
    f"{TRAIN} --out .": "is a folder",
    f"{TRAIN} --out ./boston.csv": "would overwrite",
    f"{TRAIN} --out penguins.csv": "name of a table",
    "predict m boston.csv --out boston.csv": "would overwrite",
    "predict m boston.csv --out m": "would overwrite",
    "predict m boston.csv --out p.xlsx": ".parquet",
    "predict m boston.csv --copy idd": "no column 'idd'",
    "predict m bad.csv --out penguins.csv": "line 3",
    "predict m penguins.csv": "lacks columns",
    "predict boston.csv m": "boston.csv",
    "predict nothing boston.csv": "nothing",
    "evaluate m penguins.csv": "no column 'medv'",
    "compile mse --out m": "would overwrite a model",
    "compile mse --emit fortran": "latex",
    "compile ''": "empty",
    "trian": "'train'",
}


@pytest.fixture(scope="module")
def model():
    from lossdsl.data import read_table

    houses = read_table(Path(__file__).parents[2] / "examples" / "data" / "boston_housing.csv")
    return lossdsl.MLP("mse", 4, epochs=1).fit(houses.drop(["medv"]), houses.select(["medv"]))


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_message_and_changes_no_file(run, model, line):
    model.save("m")
    Path("bad.csv").write_text(Path("boston.csv").read_text().replace("6.421", "six", 1))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, status=2)
    assert result.out == "" and result.err.count("Error: ") == 1
    assert MISTAKES[line] in result.err.split("Error: ")[1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_bad_out_is_found_before_the_table_is_read(run):
    assert "no folder" in run("train mse missing.csv --target y --out nowhere/m", status=2).err


def test_checking_an_output_loads_no_numpy(tmp_path):
    script = (
        "import sys; from lossdsl.cli.outputs import check_output; "
        "check_output('--out', 'model', 'model', ['table.csv']); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
