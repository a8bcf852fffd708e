"""A loss as a PyTorch module."""

import json
from functools import lru_cache
from typing import Any

import torch

from lossdsl.adapters.tensors import gathered, split_defaults
from lossdsl.backends.arrays.bindings.torch import attached
from lossdsl.backends.arrays.libraries import TORCH
from lossdsl.calls.caller import Inputs
from lossdsl.calls.native import Framework, call_natively
from lossdsl.loss import Loss
from lossdsl.syntax import Formula


def _cast(value: Any, like: Any) -> torch.Tensor:
    dtype = torch.float64 if str(like.dtype).endswith("float64") else torch.float32
    device = like.device if torch.is_tensor(like) else None
    return (
        value.to(device, dtype)
        if torch.is_tensor(value)
        else torch.tensor(value.copy(), dtype=dtype, device=device)
    )


FRAMEWORK = Framework(TORCH, attached, torch, torch.is_tensor, _cast)


class TorchLoss(torch.nn.Module):
    """Call it as a `Loss`, with tensors. Half precision is computed, and returned, in float32."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        constants, arrays = split_defaults(loss)
        self.loss = loss
        self._recipe = json.dumps([loss.formula, loss.output, constants])
        self._buffer_names = {name: f"default_{place}" for place, name in enumerate(arrays)}
        # As bits, they follow the module to a device, but `.half()` doesn't round them.
        for name, array in arrays.items():
            bits = torch.tensor(array.astype(float)).view(torch.int64)
            self.register_buffer(self._buffer_names[name], bits, persistent=False)

    def forward(
        self,
        pred: Any = None,
        label: Any = None,
        *,
        reduction: str = "mean",
        sample_weight: Any = None,
        inputs: Inputs = None,
        **values: Any,
    ) -> torch.Tensor:
        defaults = {
            name: getattr(self, buffer).view(torch.float64) for name, buffer in self._buffer_names.items()
        }
        given = gathered(defaults, pred, label, sample_weight, inputs, values)
        result: torch.Tensor = _call(
            self._recipe, reduction, tuple(given), *[_traceable(value) for value in given.values()]
        )
        return result

    def extra_repr(self) -> str:
        return repr(self.loss)


def _traceable(value: Any) -> Any:
    """As a tensor, a number can change from call to call without another `torch.compile`."""
    if not torch.compiler.is_compiling() or torch.is_tensor(value) or isinstance(value, list | tuple):
        return value
    return (
        torch.ones((), dtype=torch.float64) * value
        if isinstance(value, int | float)
        else torch.as_tensor(value)
    )


@lru_cache(maxsize=256)
def _unpacked(recipe: str) -> tuple[Formula, dict[str, float]]:
    text, output, constants = json.loads(recipe)
    return Loss(text, output).parsed, constants


# Dynamo can trace neither the compiler nor a function with a jvp. The stage after it traces the tensors.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call(recipe: str, reduction: str, names: tuple[str, ...], *values: Any) -> Any:
    return call_natively(FRAMEWORK, *_unpacked(recipe), dict(zip(names, values, strict=True)), reduction)
