"""Shortens sums of logs: x - softplus(x) is -softplus(-x), which doesn't cancel."""

from collections.abc import Iterator

from lossdsl.ir import OUTPUTS, F, Node, walk
from lossdsl.passes.canonical.facts import keeps_hazards
from lossdsl.passes.canonical.matcher import rewrites
from lossdsl.passes.canonical.polynomials import (
    UNIT,
    Polynomial,
    added,
    collapsed,
    from_polynomial,
    full_polynomial,
    in_order,
    multiplied,
    polynomial,
)
from lossdsl.passes.canonical.rules import IDENTITIES
from lossdsl.passes.canonical.simplify import simplify

_LOGS = ("softplus", "logaddexp", "logsumexp", "logcosh", "log_softmax")


def _atoms(monomials: Polynomial) -> list[Node]:
    return list(
        {base: None for monomial in monomials for base, exponent in in_order(monomial) if exponent == 1}
    )


def _length(monomials: Polynomial) -> tuple[int, int, int]:
    picked = (atom.args[0] if atom.op == "take" else atom for atom in _atoms(monomials))
    return sum(atom.op in _LOGS for atom in picked), len(monomials.keys() - {UNIT}), len(monomials)


def _alternatives(atom: Node, others: list[Node]) -> Iterator[Node]:
    for other_way in rewrites(IDENTITIES, atom, simplify):
        yield other_way
        if atom.op == "logsumexp" and atom.value is OUTPUTS:  # the same at every output, so at a picked one
            picks = (part for part in walk(*others, skip=lambda part: part is atom) if part.op == "take")
            yield from (F.take(other_way, index) for index in dict.fromkeys(pick.args[1] for pick in picks))


def _shorter(monomials: Polynomial) -> Polynomial | None:
    atoms = _atoms(monomials)
    for atom in atoms:
        if atom.op not in _LOGS:
            continue
        for other_way in _alternatives(atom, atoms):
            replacement = polynomial(simplify(other_way))
            new = added(
                *(
                    multiplied({monomial - {(atom, 1.0)}: number}, replacement)
                    if (atom, 1.0) in monomial
                    else {monomial: number}
                    for monomial, number in monomials.items()
                )
            )
            if _length(new) < _length(monomials):
                return new
    return None


def _shortest(node: Node) -> Node:
    monomials = original = polynomial(node)
    while len(monomials) > 1 and (new := _shorter(monomials)) is not None:
        monomials = new
    return node if monomials is original else simplify(from_polynomial(monomials))


def shortened(node: Node) -> Node:
    return result if keeps_hazards(node, result := _shortest(node)) else node


def difference(a: Node, b: Node) -> Node:
    """a - b, less all that they share, even inside residuals. It may be defined where they are not."""
    result = _shortest(simplify(collapsed(simplify(a - b))))
    opened = full_polynomial(result)
    shares = len(opened) < len(polynomial(result)) or len(opened) < max(
        len(full_polynomial(x)) for x in (a, b)
    )
    return simplify(from_polynomial(opened)) if shares or len(opened) == 1 else result
