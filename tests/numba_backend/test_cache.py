import ctypes
import importlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from lossdsl.backends.numba import cache
from lossdsl.backends.numba.cache import (
    compile_callback,
    compile_function,
    compile_source,
    folder,
    keys,
    loading,
)
from lossdsl.backends.numba.notices import on_compile

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions and fork")

SIGNATURE = "float64(float64)"
SOURCE = "def run(x):\n    return 6 / x\n"
ENGINES_IN_USE = []
SCRIPT = f"""
import sys
from lossdsl.backends.numba.cache import compile_source
from lossdsl.backends.numba import cache

def build(*arguments, original=cache.build):
    print("built")
    return original(*arguments)

cache.build = build
print(compile_source(sys.argv[1], "run", {SIGNATURE!r})(2.0))
"""


def forget():
    """Drop all that a new process wouldn't know."""
    cache._loaded.clear()
    ENGINES_IN_USE.append(loading._engine())
    loading._engine.cache_clear()
    keys._source_of.cache_clear()
    keys._sources_behind.cache_clear()


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    """The cache's folder. The folders that it falls back to are beside it."""
    monkeypatch.setenv("LOSSDSL_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "user")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache, "_loaded", {})
    return tmp_path / "kernels"


@pytest.fixture
def compiles():
    notices = []
    with on_compile(lambda: notices.append(1)):
        yield notices


def run_anew(source=SOURCE):
    forget()
    return compile_source(source, "run", SIGNATURE)(2.0)


def words_of(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return printed.split()


def test_a_kernel_is_compiled_once_and_then_loaded(compiles):
    kernel = compile_source(SOURCE, "run", SIGNATURE)
    assert compile_source(SOURCE, "run", SIGNATURE) is kernel
    assert (kernel(0.0), run_anew(), len(compiles)) == (np.inf, 3, 1)


def test_each_signature_has_its_own_kernel_and_takes_nothing_else():
    source = "def run(x):\n    return x[0] / x[1]\n"
    single, double = (compile_source(source, "run", f"{name}({name}[:])") for name in ("float32", "float64"))
    assert (single(np.float32([1, 3])), double(np.float64([1, 3]))) == (float(np.float32(1 / 3)), 1 / 3)
    with pytest.raises(TypeError, match="No matching definition"):
        single(np.float64([1, 3]))


def test_a_callback_is_a_c_function(compiles):
    for _ in range(2):
        forget()
        address = compile_callback(SOURCE, "run", SIGNATURE).address
        assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(4) == 1.5
    assert len(compiles) == 1


def test_a_loaded_kernel_returns_arrays_and_raises():
    source = """
import numpy as np
def run(n):
    if n < 0:
        raise KeyError("sign")
    return np.empty(n)
"""
    compile_source(source, "run", "(intp,)")
    forget()
    kernel = compile_source(source, "run", "(intp,)")
    assert kernel(3).shape == (3,)
    with pytest.raises(KeyError, match="sign"):
        kernel(-1)


def test_code_that_holds_an_address_is_not_saved(kernels):
    source = """
import ctypes
fabs = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs)
def run(x):
    return fabs(-x)
"""
    assert run_anew(source) == 2
    assert not list(kernels.glob("*.kernel"))


def write_module(path, text, modified):
    path.write_text(text)
    os.utime(path, (modified, modified))
    sys.modules.pop(path.stem, None)
    importlib.invalidate_caches()


@pytest.fixture
def write_callee(tmp_path, monkeypatch):
    """Rewrites a file that a function's own file imports, and returns the function."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(factor, modified=1):
        callee = f"import numba\n@numba.njit\ndef scaled(x):\n    return {factor} * x\n"
        write_module(tmp_path / "cached_callee.py", callee, modified)
        caller = "from cached_callee import (\n    scaled,\n)\ndef run(x):\n    return scaled(x)\n"
        write_module(tmp_path / "cached_caller.py", caller, 1)
        forget()
        return importlib.import_module("cached_caller").run

    yield write
    for name in ("cached_callee", "cached_caller"):
        del sys.modules[name]


def test_an_edit_to_a_callee_in_another_file_is_noticed(write_callee, compiles):
    for factor in (2, 3, 2):
        assert compile_function(write_callee(factor), SIGNATURE)(1.0) == factor
    assert len(compiles) == 2


def test_nothing_is_saved_from_a_file_that_changed_under_the_process(write_callee, kernels):
    assert compile_function(write_callee(2, modified=keys._STARTED + 0.001), SIGNATURE)(1.0) == 2
    assert not list(kernels.glob("*.kernel"))


def test_a_closure_is_refused():
    with pytest.raises(TypeError, match="closure"):
        compile_function(lambda x: x, SIGNATURE)


def test_six_processes_at_once_compile_once(kernels):
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, SOURCE], stdout=subprocess.PIPE, text=True)
        for _ in range(6)
    ]
    assert sorted(word for process in processes for word in words_of(process)) == [*["3.0"] * 6, "built"]
    assert sorted(file.suffix for file in kernels.iterdir()) == [".kernel", ".lock"]


def test_another_cpu_gets_its_own_code(monkeypatch, compiles):
    run_anew()
    monkeypatch.setattr(keys, "identity", lambda: ("triple", "another", ""))
    assert (run_anew(), len(compiles)) == (3, 2)


def test_threads_share_one_compilation(compiles):
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(lambda _: compile_source(SOURCE, "run", SIGNATURE), range(4)))
    assert (len(results), len(compiles)) == (1, 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_compilation_can_compile():
    started = threading.Event()
    thread = threading.Thread(target=compile_source, args=(SOURCE, "run", SIGNATURE))
    with on_compile(started.set):
        thread.start()
        started.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(run_anew(SOURCE + "\n"))))
    child.start()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 3


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
    "a pickle": lambda content: pickle.dumps((b"", [])),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(kernels, compiles, damage):
    run_anew()
    (file,) = kernels.glob("*.kernel")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert (run_anew(), run_anew(), len(compiles)) == (3, 3, 2)


def test_a_file_that_others_can_write_is_not_loaded(kernels, compiles):
    run_anew()
    next(kernels.glob("*.kernel")).chmod(0o666)
    assert (run_anew(), run_anew(), len(compiles)) == (3, 3, 2)


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
def test_a_folder_that_others_can_write_is_passed_over(kernels, tmp_path, mode):
    kernels.mkdir()
    kernels.chmod(mode)
    assert run_anew() == 3
    assert not list(kernels.iterdir())
    assert list((tmp_path / "user").glob("*.kernel"))


def test_a_folder_of_another_user_is_passed_over(monkeypatch):
    stranger = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    assert folder.cache_folder() is None


def test_folders_that_cannot_be_made_lead_to_a_private_one_and_then_to_none(kernels, tmp_path):
    kernels.touch()
    (tmp_path / "user").touch()
    assert run_anew() == 3
    (saved,) = tmp_path.glob("*/*.kernel")
    assert saved.parent.stat().st_mode & 0o777 == 0o700
    saved.parent.rename(tmp_path / "moved")
    saved.parent.touch()
    assert (folder.cache_folder(), run_anew()) == (None, 3)


def test_a_full_disk_leaves_no_draft(kernels, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    assert run_anew() == 3
    assert [file.suffix for file in kernels.iterdir()] == [".lock"]


def test_the_cap_drops_the_least_recently_used_kernels_and_nothing_else(kernels, monkeypatch):
    monkeypatch.setattr(folder, "SIZE_CAP", 3500)
    entries = [folder.Entry(folder.cache_folder(), digit * 32) for digit in "0123"]
    (kernels / "notes.kernel").write_bytes(bytes(9000))
    for age, entry in enumerate(entries[:3]):
        entry.write(bytes(1000))
        os.utime(entry.path, (age, age))
    entries[0].read()
    entries[3].write(bytes(1000))
    assert sorted(file.name[0] for file in kernels.iterdir()) == ["0", "2", "3", "n"]


def test_a_listener_may_wrap_the_compilation(kernels):
    saved = []

    @contextmanager
    def spinner():
        saved.append(len(list(kernels.glob("*.kernel"))))
        yield
        saved.append(len(list(kernels.glob("*.kernel"))))

    with on_compile(spinner):
        run_anew()
    run_anew(SOURCE + "\n")
    assert saved == [0, 1]


def test_listening_does_not_import_numba():
    script = "import sys, lossdsl.backends.numba.notices; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
