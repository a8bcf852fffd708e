"""A whole kernel: its module, arguments and result. Of a formula's text only plain names get into it."""

import re

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.backends.numba import maths, vector
from lossdsl.backends.numba.emitter.code import Code
from lossdsl.backends.numba.emitter.layouts import MOST_SHUFFLED_OUTPUTS, OutputsInLanes, RowsInLanes
from lossdsl.backends.numba.emitter.outputs import Scope
from lossdsl.backends.numba.emitter.rows import emit_program
from lossdsl.backends.numba.emitter.usage import Usage
from lossdsl.ir import COUNT, SCALAR, variable, walk
from lossdsl.passes.pipeline import MEAN, SHARE, Program


def _names(program: Program) -> tuple[list[str], list[str]]:
    """Stems for the variables of the inputs and the results. Each is only ever used with a suffix."""
    inputs = {
        name: name
        if re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,30}", name) and not name.startswith(("input", "out"))
        else f"input{place}"
        for place, name in enumerate(program.inputs)
    }
    results = [f"out{place}_{result.kind}" for place, result in enumerate(program.results)]
    return list(inputs.values()), results


def kernel_source(program: Program, dtype: DTypeLike, *, mean: bool, planar: bool) -> str:
    """`kernel(slots, rows, stride, count)`, where `slots` holds the address of each input and result.

    With `planar`, row i of output k is at k*stride + i; else at i*width + k.
    """
    code = Code(vector.lanes(dtype), np.dtype(dtype).itemsize)
    roots = [program.per_row, program.once, *(result.node for result in program.results)]
    nodes = walk(*roots)
    shapes = [*(node.shape for node in nodes), *(result.shape for result in program.results)]
    is_wide = max(shape.width for shape in shapes) > MOST_SHUFFLED_OUTPUTS and not planar
    layout = OutputsInLanes(code) if is_wide else RowsInLanes(code, planar)

    inputs, results = _names(program)
    stems = {variable(*pair): stem for pair, stem in zip(program.inputs.items(), inputs, strict=True)}
    lists = {node: code.fresh("LIST") for node in nodes if node.op == "list"}
    arrays = {node: f"{stem}_at" for node, stem in stems.items()} | {
        node: name.lower() for node, name in lists.items()
    }
    scope = Scope(code, layout, arrays, Usage(roots))
    supplied = {variable(COUNT): "count", variable(MEAN): str(float(mean)), variable(SHARE): "share"}
    code.line(f"share = 1.0 / (count * {program.width})" if mean else "share = 1.0")
    for node in nodes:
        if node.op == "input" and node.shape == SCALAR:
            value = supplied.get(node) or f"{stems[node]}_at[0]"
            scope.names[node] = code.assign(f"{stems.get(node, 'supplied')}_", f"splat(FLOAT, {value})")
    code.line("broken = first_lanes(FLOAT, 0)")
    loss = emit_program(
        program, scope, {result: f"{stem}_at" for result, stem in zip(program.results, results, strict=True)}
    )
    for array in code.heap_arrays:
        code.line(f"{array}[0] = 0  # Numba frees an array after its last use")
    code.line(f"return nan if any_lane(broken) else {loss}")

    start = [f"{name}_at = pointer_at(FLOAT, slots[{slot}])" for slot, name in enumerate(inputs + results)]
    start += [f"{name.lower()} = pointer({name})" for name in lists.values()]
    body = "".join(f"    {line}\n" for line in start + code.buffers + code.lines)
    called = set(re.findall(r"\b(\w+)\(", body))
    imports = [
        f"from {module.__name__} import {', '.join(sorted(called & set(module.__all__)))}\n"
        for module in (maths, vector)
        if called & set(module.__all__)
    ]
    constants = [f"{name} = np.array({list(node.value)}, FLOAT)\n" for node, name in lists.items()]
    return (
        f"from math import inf, nan\n\nimport numpy as np\n\n{''.join(imports)}\n"
        f"FLOAT = np.{np.dtype(dtype).name}\nLANES = {code.lanes}\n{''.join(constants)}\n\n"
        f"def kernel(slots, rows, stride, count):\n{body}"
    )
