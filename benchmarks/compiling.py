"""Time to parse, rewrite, differentiate twice and lower: all but Numba's part.

python benchmarks/compiling.py
"""

import gc
from time import process_time

from lossdsl.library import CALLABLE, LIBRARY
from lossdsl.passes.pipeline import Request, build_program
from lossdsl.passes.specialise import typical_shapes
from lossdsl.syntax import parse


def milliseconds(text: str, hessian: bool = True) -> float:
    gc.collect()  # frees the last formula's nodes, and with them what the passes remembered
    start = process_time()
    formula = parse(text, CALLABLE)
    shapes = typical_shapes(formula, {})
    wrt = next(name for name in ("pred", *formula.names) if name in formula.names and shapes[name].rows)
    build_program(formula, Request(tuple(shapes.items()), (wrt,), hessian))
    return (process_time() - start) * 1000


def long_sum(terms: int) -> str:
    forms = ["log(1+exp(pred-{}))", "(pred-{}*label)^2", "abs(pred-{})", "sqrt({}+pred^2)"]
    return "+".join(forms[n % 4].format(n + 2) for n in range(terms))


def main() -> None:
    milliseconds("pred^2")  # builds the parser
    times = {name: min(milliseconds(entry.text) for _ in range(3)) for name, entry in LIBRARY.items()}
    ordered = sorted(times, key=times.get)
    print("| formula | time |\n|---|---|")
    for title, name in (("median", ordered[len(ordered) // 2]), ("slowest", ordered[-1])):
        print(f"| the library's {title} ({name}) | {times[name]:.0f} ms |")
    for terms in (150, 300, 600):
        print(f"| a sum of {terms} terms | {milliseconds(long_sum(terms)):,.0f} ms |")
    print()


if __name__ == "__main__":
    main()
