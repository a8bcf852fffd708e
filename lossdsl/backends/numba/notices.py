"""Tells a caller when a kernel is really being compiled. Importing this does not import Numba."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Listener = Callable[[], object]

_listeners: list[Listener] = []


@contextmanager
def on_compile(listener: Listener) -> Iterator[None]:
    """Call `listener()` before each compilation that the disk cache can't spare.

    If it returns a context manager, such as a spinner, the compilation runs inside it.
    """
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def compiling() -> Iterator[None]:
    with ExitStack() as scope:
        for listener in list(_listeners):
            notice = listener()
            if isinstance(notice, AbstractContextManager):
                scope.enter_context(notice)
        yield
