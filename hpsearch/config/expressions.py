"""One rule between settings, such as `model.width % model.heads == 0`."""

import ast
import math
import re
from collections.abc import Mapping
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes

from hpsearch.base.errors import did_you_mean

_FUNCTIONS = {
    each.__name__: each
    for each in (abs, min, max, round, int, float, len, sum, math.sqrt, math.log, math.log2, math.log10)
}
_WORDS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Load),
    *(ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.IfExp, *DEFAULT_OPERATORS),
)
_TEXT_OR_QUOTED_NAME = re.compile(r"""('[^']*'|"[^"]*")|`([^`]+)`""")


class Expression:
    """Raises `ValueError` for a text that is not one."""

    def __init__(self, text: str) -> None:
        self.text, reader = text, _Reader()
        try:
            source = _TEXT_OR_QUOTED_NAME.sub(reader.stand_in, text).strip()
            self._tree = reader.visit(ast.parse(source, mode="eval").body)
        except SyntaxError as error:
            hint = "Compare with ==, join with and or or, and put a name like `batch-size` in backticks."
            raise ValueError(f'"{text}" cannot be read: {error.msg}. {hint}') from None
        self.names = list(dict.fromkeys(reader.names))
        self._evaluator = EvalWithCompoundTypes(functions=dict(_FUNCTIONS))

    def value(self, values: Mapping[str, Any]) -> Any:
        """True where one of its settings is absent, and False where it divides by zero."""
        if not all(name in values for name in self.names):
            return True
        self._evaluator.names = values
        try:
            return self._evaluator.eval(self.text, self._tree)
        except ArithmeticError:
            return False


class _Reader(ast.NodeTransformer):
    """Makes one name of each dotted or quoted one, so that the evaluator never looks up an attribute."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._quoted: dict[str, str] = {}

    def stand_in(self, found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        self._quoted[name := f"_quoted_{len(self._quoted)}"] = found[2]
        return name

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        name = ast.unparse(node)
        if not all(part.isidentifier() for part in name.split(".")):
            raise _unusable(node)
        if name in _WORDS:
            return ast.Constant(_WORDS[name])
        self.names.append(self._quoted.get(name, name))
        return ast.Name(self.names[-1])

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := ast.unparse(node.func)) not in _FUNCTIONS:
            hint = did_you_mean(name, _FUNCTIONS, otherwise="The functions are")
            raise ValueError(f'a rule cannot call "{name}". {hint}')
        if node.keywords:
            raise _unusable(node)
        return ast.Call(node.func, [self.visit(each) for each in node.args], [])

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.BitXor):
            raise ValueError("a rule cannot use ^. For a power, write **.")
        if not isinstance(node, _SYNTAX):
            raise _unusable(node)
        return super().generic_visit(node)


def _unusable(node: ast.AST) -> ValueError:
    return ValueError(
        f"a rule cannot use {ast.unparse(node) or type(node).__name__}. "
        "It may have parameters, numbers, texts, lists, arithmetic, comparisons, and, or and not."
    )
