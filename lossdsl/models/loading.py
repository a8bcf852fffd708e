"""Reads a saved model of any kind."""

from lossdsl.errors import InputError
from lossdsl.models import model_file
from lossdsl.models.boosted import Boosted
from lossdsl.models.mlp import MLP

_KINDS: dict[str, type[MLP | Boosted]] = {"mlp": MLP, "boosted": Boosted}


def load(path: model_file.FilePath) -> MLP | Boosted:
    """The model that `save` wrote. Nothing in the file is run as code."""
    description, arrays = model_file.read(path)
    kind = str(description.get("model"))
    if kind not in _KINDS:
        raise InputError(f"{path} holds a kind of model, {kind!r}, that needs a newer lossdsl.")
    with model_file.reading(path):
        return _KINDS[kind].from_state(description, arrays)
