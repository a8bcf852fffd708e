import io
import os

import numpy as np
import pytest

from lossdsl import InputError
from lossdsl.data import read_table
from lossdsl.data.writing import write_table
from lossdsl.files import check_writable, replacing


def test_text_stays_text_and_reads_back(tmp_path):
    names = np.array(["=1+1", "@home", "-1", "+", 'a "b", c', "-x", None], dtype=object)
    numbers = np.array([-0.1, 1 / 3, 1e-30, 4, 5, 6, np.nan], np.float32)
    file = io.BytesIO()
    write_table([{"=name": names, "n": numbers, "row": np.arange(7)}], file)
    lines = file.getvalue().decode().splitlines()
    assert lines[:3] == ["'=name,n,row", "'=1+1,-0.1,0", "'@home,0.33333334,1"]
    assert [line.split(",")[0] for line in lines[3:5]] == ["-1", "+"]
    (tmp_path / "t.csv").write_bytes(file.getvalue())
    table = read_table(tmp_path / "t.csv")
    assert table.labels("=name").tolist() == names.tolist()
    np.testing.assert_array_equal(table.numbers("n").astype(np.float32), numbers)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(InputError, match="No space left"), replacing(path) as draft:
        draft.write_text("ne")
        raise OSError(28, "No space left on device")
    check_writable(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink() and path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing(tmp_path / "pipe") as draft:
        assert draft == tmp_path / "pipe"
    assert draft.is_fifo()
