"""Evaluates a symbolic size that an exporter wrote as a formula of the model's other sizes."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_OPERAND = re.compile(r"[^-+*/%^(),\s](?:[^-+*/%^(),]*[^-+*/%^(),\s])?")
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: Fraction(a) / (b or 1),
    ast.FloorDiv: lambda a, b: a // (b or 1),
    ast.Mod: lambda a, b: a % (b or 1),
    ast.Pow: lambda a, b: a ** min(int(b), 8),
}
# JAX's and PyTorch's functions, in lower case.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floordiv", "cleandiv"), _OPERATORS[ast.FloorDiv]),
    **dict.fromkeys(("mod", "pythonmod"), _OPERATORS[ast.Mod]),
    **dict.fromkeys(("inttruediv", "floattruediv"), _OPERATORS[ast.Div]),
    **dict.fromkeys(("floor", "floortoint"), math.floor),
    **dict.fromkeys(("ceil", "ceiling", "ceiltoint"), math.ceil),
    **dict.fromkeys(("trunctoint", "trunc"), math.trunc),
    **dict.fromkeys(("max", "sym_max"), max),
    **dict.fromkeys(("min", "sym_min"), min),
    "ceildiv": lambda a, b: -(-a // (b or 1)),
    "non_negative": lambda a: max(a, 0),
    "tofloat": lambda a: a,
    "abs": abs,
}


def evaluate_size(name: str, sizes: Mapping[str, int]) -> int | None:
    """None unless the name is a formula whose operands are all in `sizes`."""

    def value_of(node: ast.expr, is_exact: bool) -> Any:
        match node:
            case ast.BinOp(left, sign, right):
                result = _OPERATORS[type(sign)](value_of(left, is_exact), value_of(right, is_exact))
                # Outside a function that rounds, `/` is a division of integers.
                return result if is_exact else math.floor(result)
            case ast.UnaryOp(ast.USub(), operand):
                return -value_of(operand, is_exact)
            case ast.Call(ast.Constant(str(function)), arguments):
                return _FUNCTIONS[function.lower()](*(value_of(each, True) for each in arguments))
            case ast.Constant(int(number) | float(number)):
                return Fraction(str(number))
            case ast.Constant(str(operand)):
                return sizes[operand]
        raise KeyError(node)

    def quoted(word: re.Match[str]) -> str:
        """A size's name may not be a valid Python identifier."""
        return word[0] if re.fullmatch(r"\d+(\.\d+)?", word[0]) else repr(word[0])

    try:
        tree = ast.parse(_OPERAND.sub(quoted, name).replace("^", "**").strip(), mode="eval").body
        is_formula = isinstance(tree, ast.BinOp | ast.Call)
        return max(math.floor(value_of(tree, False)), 0) if is_formula else None
    except (SyntaxError, KeyError, TypeError, ZeroDivisionError, RecursionError):
        return None
