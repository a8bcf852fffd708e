"""Text to tree, with errors that say what to do."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from lossdsl.errors import FormulaError, Span

MOST_CHARACTERS = 20_000
MOST_LEVELS = 200
TOO_DEEP = f"The formula has more than {MOST_LEVELS} levels of nesting, which is the limit"

_CLOSING = {"(": ")", "[": "]"}
_OPERATORS = {"OR", "AND", "NOT", "COMPARE", "PLUS", "MINUS", "TIMES", "OVER", "_POWER", "EQUAL"}
_INSTEAD = {
    "|": "Write abs(x) for |x|, and 'or' for logic.",
    "&": "Write 'and'.",
    "!": "Write 'not x', or exp(lgamma(x + 1)) for a factorial.",
    "~": "Write 'not'.",
    "%": "Write x - y*floor(x/y) for a remainder.",
    "?": "Write where(condition, a, b).",
    "@": "Write dot(a, b).",
    ".": "Functions take no prefix: write log(x), not np.log(x).",
    "√": "Write sqrt(x).",
    "\\": "LaTeX is not understood: write log(x), not \\log x.",
    "{": "Use round brackets.",
}


class _Misplaced(Exception):
    """A fault at a token. The lexer doesn't know the text that a span needs."""


class _LineJoiner(PostLex):
    """Drops line breaks inside brackets and after an operator, and pairs up the brackets."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        continues = False
        for token in stream:
            if token == "\n" and (opened or continues):
                continue
            if token in _CLOSING:
                opened.append(token)
                if len(opened) > MOST_LEVELS:
                    raise _Misplaced(TOO_DEEP, token, None)
            elif token in _CLOSING.values():
                if not opened:
                    raise _Misplaced(f"This '{token}' closes nothing", token, "Remove it.")
                if (closing := _CLOSING[opened.pop()]) != token:
                    raise _Misplaced(f"Unexpected '{token}'", token, f"Did you mean '{closing}'?")
            continues = token.type in _OPERATORS
            yield token
        if opened:
            last = opened[-1]
            raise _Misplaced(f"This '{last}' is never closed", last, f"Add a '{_CLOSING[last]}'.")


@cache
def _parser() -> Lark:
    package = Path(__file__).parents[1]
    # A wheel holds the grammar inside the package; a checkout holds it beside the package.
    home = package if (package / "grammars").is_dir() else package.parent
    grammar = (home / "grammars" / "loss.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_LineJoiner(), propagate_positions=True)


def token_span(text: str, token: Token) -> Span:
    return Span(text, token.start_pos or 0, token.end_pos or 0)


def parse_tree(text: str) -> Tree[Token]:
    if len(text) > MOST_CHARACTERS:
        raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
    try:
        return _parser().parse(text)
    except _Misplaced as error:
        reason, token, suggestion = error.args
        fault = FormulaError(reason, token_span(text, token), suggestion)
    except UnexpectedCharacters as error:
        span = Span(text, error.pos_in_stream or 0, (error.pos_in_stream or 0) + 1)
        fault = FormulaError(f"Unexpected {span.text!r}", span, _INSTEAD.get(span.text))
    except UnexpectedToken as error:
        fault = _unexpected(text, error.token, error.expected)
    # Out here it has no context, which Dask would pickle with it. Lark's errors don't pickle.
    raise fault


def _unexpected(text: str, token: Token, expected: set[str]) -> FormulaError:
    span = token_span(text, token)
    wants_value = "NUMBER" in expected
    if token.type == "$END" or token == "\n":
        end = span.stop if token.type == "$END" else span.start
        hint = (
            "A value is missing here." if wants_value else "An operator, such as *, is missing on this line."
        )
        return FormulaError("The line ends too soon", Span(text, end, end + 1), hint)
    if wants_value:
        suggestion = "A value is missing before it."
    elif token == "if" or text[: span.start].split()[-1:] == ["if"]:
        suggestion = "Write where(condition, a, b)."
    elif token == "=":
        suggestion = "Write == to compare."
    elif token == ",":
        suggestion = "Decimals take a point, as in 0.5."
    else:
        suggestion = "An operator is missing: write 2*x, not 2x, and log(x), not log x."
    return FormulaError(f"Unexpected '{token}'", span, suggestion)
