"""Puts a standalone module together: entry points, the loss and its derivatives, and the runtime."""

import ast
import sys
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from lossdsl.backends.arrays.emitter import Emitter, identifiers, literal
from lossdsl.backends.arrays.libraries import LIBRARIES
from lossdsl.backends.arrays.standalone import shapes as chosen
from lossdsl.backends.arrays.standalone.shapes import ANY_WIDTH, OTHER_WIDTH
from lossdsl.errors import InputError
from lossdsl.ir import WEIGHT, ZERO, Shape
from lossdsl.passes.pipeline import row_and_batch_parts
from lossdsl.passes.products import Call, Product, Step, build_product
from lossdsl.passes.specialise import specialise, typical_shapes
from lossdsl.syntax import Formula

_ABOUT = {
    "_values": "The loss before any reduction, times its row's weight.",
    "_values_vjp": "The gradient of the sum of cotangent*values.",
    "_values_jvp": "How the values change along the tangent.",
    "_values_vjp_jvp": "How the gradient changes along the tangents: a Hessian-vector product.",
    "_values_vjp_vjp": "Reverse mode over reverse mode.",
    "_values_jvp_vjp": "Reverse mode over forward mode.",
    "_values_jvp_jvp": "Forward mode over forward mode.",
}

_CASTS = {
    "numpy": """
    dtype = np.float32 if np.asarray(inputs[0]).dtype == np.float32 else np.float64
    return [np.asarray(x, dtype) for x in inputs]""",
    "torch": """
    first = torch.as_tensor(inputs[0])
    dtype = torch.float64 if first.dtype == torch.float64 else torch.float32
    return [torch.as_tensor(x, dtype=dtype, device=first.device) for x in inputs]""",
    "jax": """
    dtype = jnp.float64 if jnp.asarray(inputs[0]).dtype == jnp.float64 else jnp.float32
    return [jnp.asarray(x, dtype) for x in inputs]""",
}

_START = """
    _given = _arrays({inputs}, 1.0 if sample_weight is None else sample_weight)
    _inputs = _LAYOUT.matrices({module}, _given)"""

_LOSS = '''def loss({parameters}):
    """The loss. The first input has the shape (rows,) or (rows, outputs)."""{start}
    return _LAYOUT.reduced({values}(*_inputs)[0], _given[0], _inputs[-1], reduction)'''

_NUMPY_DERIVATIVES = '''def value_and_grad({parameters}):
    """The loss, and its gradient by {by}."""{start}
    [_unreduced] = _values(*_inputs)
    _seed = np.full_like(_unreduced, _LAYOUT.share(_unreduced, _inputs[-1], reduction))
    _value = _LAYOUT.reduced(_unreduced, _given[0], _inputs[-1], reduction)
    return _value, _shaped(_values_vjp(*_inputs, _seed), _given)


def hessian_vector_product(_vector, /, {parameters}):
    """The Hessian by {by}, times a vector that is shaped as the gradient is."""{start}
    [_unreduced] = _values(*_inputs)
    _seed = np.full_like(_unreduced, _LAYOUT.share(_unreduced, _inputs[-1], reduction))
    _tangents = [np.asarray(_x, _seed.dtype).reshape(_inputs[0].shape) for _x in {vectors}]
    return _shaped(_values_vjp_jvp(*_inputs, _seed, *_tangents, np.zeros_like(_seed)), _given)


def _shaped(results, given):
    shaped = tuple(result.reshape(array.shape) for result, array in zip(results, given))
    return shaped if len(shaped) > 1 else shaped[0]'''

_ATTACHED = """_TABLE = _Table(
    {{
{entries}
    }},
    {module}.zeros_like,
    "This module has first and second derivatives, and only by {by}",
)


{decorator}def _attached_values(*arrays):
    return attached(_Operation(_TABLE, "_values", tuple(range(len(arrays))), (0,)), *arrays)"""


def standalone_source(
    formula: Formula, defaults: Mapping[str, Any], library: str, outputs: int | None = None
) -> str:
    """Without `outputs`, the module takes any number of them, unless the formula fixes one."""
    if formula.penalties:
        raise InputError("A standalone module can't take net_weights: use to_torch() or to_jax()")
    if not (leading := chosen.network_outputs(formula, defaults)):
        raise InputError("The formula has no pred, nor another input without a default")
    if outputs is None and not chosen.meaning(formula, chosen.likely_shapes(formula, defaults, ANY_WIDTH)):
        outputs = max(shape.width for shape in typical_shapes(formula, defaults).values())
    learned = () if library == "numpy" else formula.learned
    by = [*leading, *(name for name in learned if name in formula.names)]

    def compiled(width: int) -> dict[str, tuple[Product, tuple[Step, ...]]]:
        shapes = chosen.widened(formula, chosen.likely_shapes(formula, defaults, width))
        return _products(Call(formula, tuple(shapes.items()), "none"), by, library)

    products = compiled(outputs or ANY_WIDTH)
    spell: Callable[[float], str] | None = literal
    if outputs is None:
        both = (products, compiled(OTHER_WIDTH))
        spell = chosen.width_speller(
            *([node for p, _ in each.values() for node, _ in p.results] for each in both)
        )
    if spell is None:
        raise InputError("This formula's constants depend on the number of outputs: give it with --outputs")
    emitter = Emitter(LIBRARIES[library], spell)
    for name, (product, _) in products.items():
        emitter.add(name, list(product.inputs), product.results, _ABOUT[name])
    return _assembled(formula, defaults, emitter, products, by)


def _products(call: Call, by: list[str], library: str) -> dict[str, tuple[Product, tuple[Step, ...]]]:
    """Each function of the module, with the steps that lead to it."""
    names = [name for name, _ in call.shapes]
    found = {"_values": (build_product(call, ()), tuple[Step, ...]())}
    for name in list(_ABOUT)[1:] if library != "numpy" else ["_values_vjp", "_values_vjp_jvp"]:
        earlier, steps = found[name[:-4]]
        places = (*map(names.index, by), *range(len(names), len(earlier.inputs)))
        steps = (*steps, Step(name.endswith("vjp"), places))
        found[name] = build_product(call, steps), steps
    return found


def _assembled(
    formula: Formula,
    defaults: Mapping[str, Any],
    emitter: Emitter,
    products: dict[str, tuple[Product, tuple[Step, ...]]],
    by: list[str],
) -> str:
    library, values = emitter.library, products["_values"][0]
    is_numpy = library.name == "numpy"
    names = identifiers(values.inputs, reserved=(library.module,))
    given = [name for name in values.inputs if name != WEIGHT]
    required = sorted(
        (name for name in given if name not in defaults), key=lambda name: name not in ("pred", "label")
    )
    optional = [f"{names[name]}={_default(defaults[name])}" for name in given if name in defaults]
    fields = {
        "parameters": ", ".join(
            [*map(names.__getitem__, required), "*", *optional, 'reduction="mean"', "sample_weight=None"]
        ),
        "start": _START.format(inputs=", ".join(map(names.__getitem__, given)), module=library.module),
        "values": "_values" if is_numpy else "_attached_values",
        "by": ", ".join(map(names.__getitem__, by)),
        "vectors": "_vector" if len(by) > 1 else "[_vector]",
        "module": library.module,
        "decorator": "@torch.compiler.allow_in_graph\n" * (library.name == "torch"),
        "entries": "\n".join(_entry(name, products) for name in products),
    }
    copied = [
        "standalone/runtime.py",
        *["standalone/derivatives.py", f"bindings/{library.name}.py"] * (not is_numpy),
    ]
    imports, bodies = zip(*map(_copy_of, copied), strict=True)
    entry_points = [_LOSS, *[_NUMPY_DERIVATIVES] * is_numpy]
    decorator = '@np.errstate(all="ignore")  # both sides of each `where` are computed\ndef '
    parts = [
        f'"""A loss and its derivatives, written by lossdsl. It needs only {library.name}."""\n\n'
        + _merged([*library.imports.splitlines(), *(line for lines in imports for line in lines)]),
        *(
            part.format_map(fields).replace("def ", decorator if is_numpy else "def ", 2)
            for part in entry_points
        ),
        emitter.source,
        f"def _arrays(*inputs):{_CASTS[library.name]}",
        *bodies,
        _layout(formula, defaults, values, names),
        *[_ATTACHED.format_map(fields)] * (not is_numpy),
    ]
    return "\n\n\n".join(parts) + "\n"


def _default(value: Any) -> str:
    return f"({', '.join(map(_default, value))},)" if np.ndim(value) else literal(value)


def _entry(name: str, products: dict[str, tuple[Product, tuple[Step, ...]]]) -> str:
    product, steps = products[name]
    shapes = list(product.inputs.values())
    # A seed that is left out is 0, in the shape of an earlier input.
    likes = tuple(map(shapes.index, shapes))
    return f'        "{name}": ({name}, {steps[-1].places if steps else ()}, {likes}),'


def _layout(formula: Formula, defaults: Mapping[str, Any], values: Product, names: Mapping[str, str]) -> str:
    shapes, leading = values.inputs, chosen.network_outputs(formula, defaults)
    lines = []
    for name, (rows, width) in shapes.items():
        also = "" if name in leading else chosen.stand_ins(formula, shapes, name)
        lines.append(
            f'        ("{names[name]}", {rows}, {None if width == ANY_WIDTH else width}, "{also}"),\n'
        )
    narrowest = {
        name: Shape(rows, 1) if width == ANY_WIDTH else Shape(rows, width)
        for name, (rows, width) in shapes.items()
    }
    least = max(formula.least_outputs, 1 if chosen.meaning(formula, narrowest) else 2)
    leaves_rows = values.results[0][1].rows
    # A batch-level term counts once in a sum, but the unreduced values hold it in every row.
    _, once = row_and_batch_parts(specialise(formula, shapes)[formula.root], formula)
    reductions = ("mean", "none") if leaves_rows and once is not ZERO else ("mean", "sum", "none")
    return (
        f"_LAYOUT = _Layout(\n    inputs=(\n{''.join(lines)}    ),\n    least_outputs={least},\n"
        f"    leaves_rows={leaves_rows},\n    reductions={reductions},\n)"
    )


def _copy_of(path: str) -> tuple[list[str], str]:
    """One of our modules: its imports, and the code after them."""
    source = files("lossdsl.backends.arrays").joinpath(path).read_text("utf-8")
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    return list(map(ast.unparse, imports)), "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()


def _merged(imports: list[str]) -> str:
    lines = sorted({line for line in imports if not any(other.startswith(f"{line}, ") for other in imports)})
    standard = [line for line in lines if line.split()[1] in sys.stdlib_module_names]
    return "\n".join([*standard, "", *(line for line in lines if line not in standard)])
