"""Attaches an operation's derivatives in PyTorch."""

from typing import Any

import torch


class _Attached(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(operation: Any, *arrays: Any) -> Any:
        return tuple(operation.run(*arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.operation, *arrays = inputs
        ctx.save_for_backward(*arrays)
        ctx.save_for_forward(*arrays)
        ctx.result_shapes = [result.shape for result in output]
        ctx.set_materialize_grads(False)  # a tangent of zeros could meet an infinite slope

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        arrays = ctx.saved_tensors
        places = tuple(place for place, needed in enumerate(ctx.needs_input_grad[1:]) if needed)
        pairs = zip(cotangents, ctx.result_shapes, strict=True)
        seeds = [arrays[0].new_zeros(shape) if seed is None else seed for seed, shape in pairs]
        found = dict(zip(places, attached(ctx.operation.pulled(places), *arrays, *seeds), strict=True))
        return None, *map(found.get, range(len(arrays)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        # An enclosing jvp sees no plain operation in here, but it does see another of these functions.
        given = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}
        return attached(ctx.operation.pushed(tuple(given)), *ctx.saved_tensors, *given.values())


def attached(operation: Any, *arrays: Any) -> Any:
    return _Attached.apply(operation, *arrays)  # type: ignore[no-untyped-call]
