"""Deriving faults from the source of Triton kernels. Each mutant replaces one expression or one statement."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tf_contract.spec import Control

Change = tuple[ast.expr | ast.stmt, str]  # a node, and the text that takes its place

_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.LShift: "<<",
    ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">",
    ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_SWAPPED = {"+": "-", "-": "+", "*": "+", "/": "*", "//": "%", "%": "//", "<<": ">>", ">>": "<<", "&": "|", "|": "&",
            "^": "|"}  # fmt: skip
_FLIPPED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
# The bound moves one way as the comparison gains or loses its equality, and the other way by this step.
_SHIFTED = {"<": ("<=", "- 1"), "<=": ("<", "+ 1"), ">": (">=", "+ 1"), ">=": (">", "- 1")}
_OPPOSITES = {"maximum": "minimum", "minimum": "maximum", "max": "min", "min": "max", "argmax": "argmin",
              "argmin": "argmax"}  # fmt: skip
_NARROWER = {"float64": "float32", "float32": "float16", "int64": "int32", "int32": "int16"}
_CLAMPS = ("minimum", "maximum", "clamp")
# Checks and hints compute nothing.
_INERT = ("static_assert", "device_assert", "static_print", "device_print", "assume")
_ATOMS = (ast.Name, ast.Constant, ast.Call, ast.Attribute, ast.Subscript, ast.Tuple)
_BINDING_TIGHTLY = (ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript, ast.Compare, ast.BoolOp, ast.IfExp)


@dataclass(frozen=True)
class Mutant:
    name: str  # LINE:COLUMN:KIND, numbered where one place has several
    kind: str
    line: int
    source: bytes = field(repr=False)
    start: int
    end: int
    new: str

    @property
    def control(self) -> Control:
        mutated = self.source[: self.start] + self.new.encode() + self.source[self.end :]
        return Control("exact", self.name, ((self.source.decode(), mutated.decode()),))


class _Source:
    """A file's syntax tree, with the way back to its text."""

    def __init__(self, text: str) -> None:
        self.bytes, self.tree = text.encode(), ast.parse(text)  # the tree counts columns in bytes
        self._line_starts = [0, *(found.end() for found in re.finditer(b"\n", self.bytes))]
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        starts = self._line_starts
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def text(self, node: ast.expr | ast.stmt) -> str:
        return self.bytes[slice(*self.span(node))].decode()

    def operand(self, node: ast.expr) -> str:
        return self.text(node) if isinstance(node, _ATOMS) else f"({self.text(node)})"

    def with_operator(self, node: ast.expr | ast.stmt, left: ast.expr, old: str, new: str) -> str:
        (start, end), (_, middle) = self.span(node), self.span(left)
        rest = self.bytes[middle:end].decode()
        found = next(each for each in re.finditer(f"#.*|{re.escape(old)}", rest) if each[0] == old)
        return self.bytes[start:middle].decode() + rest[: found.start()] + new + rest[found.end() :]

    def fitted(self, node: ast.expr | ast.stmt, new: str) -> str:
        """`new`, in parentheses where it would otherwise mix with its surroundings."""
        if isinstance(node, ast.stmt):
            return new
        start, end = self.span(node)
        enclosed = self.bytes[start - 1 : start] + self.bytes[end : end + 1] == b"()"
        loose = not isinstance(ast.parse(f"({new})", mode="eval").body, _ATOMS)
        exposed = isinstance(self.parents[node], _BINDING_TIGHTLY) or "\n" in new
        return f"({new})" if loose and exposed and not enclosed else new

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def values_of(self, name: ast.Name) -> list[ast.expr]:
        """Whatever the same function assigns to this name."""
        function = next(each for each in self.around(name) if isinstance(each, ast.FunctionDef))
        assignments = (each for each in ast.walk(function) if isinstance(each, ast.Assign))
        return [each.value for each in assignments if _last_name(each.targets[0]) == name.id]


def _last_name(node: ast.AST | None) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _called(node: ast.AST) -> str:
    return _last_name(node.func) if isinstance(node, ast.Call) else ""


def _argument(call: ast.AST, keyword: str, position: int | None = None) -> ast.expr | None:
    if not isinstance(call, ast.Call):
        return None
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((each.value for each in call.keywords if each.arg == keyword), None)


def _mask_of(node: ast.AST) -> ast.expr | None:
    name = _called(node)
    position = 1 if name == "load" else 2 if name == "store" or name.startswith("atomic_") else None
    return _argument(node, "mask", position) if position and name != "atomic_cas" else None


def _cast(node: ast.AST) -> tuple[ast.expr, ast.Attribute] | None:
    """The value and the type of `x.to(tl.TYPE)`, `x.cast(tl.TYPE)` or `tl.cast(x, tl.TYPE)`, unless it is a bitcast."""
    if isinstance(node, ast.Call) and _called(node) in ("to", "cast") and not _argument(node, "bitcast"):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        parts = [*receiver, *node.args, *filter(None, [_argument(node, "dtype")])]
        if len(parts) > 1 and isinstance(parts[-1], ast.Attribute):
            return parts[-2], parts[-1]
    return None


def _number(node: ast.expr) -> float | None:
    try:
        return float(
            ast.literal_eval(node.args[0] if isinstance(node, ast.Call) and _called(node) == "float" else node)
        )
    except (ValueError, TypeError, IndexError):
        return None if not isinstance(node, ast.UnaryOp) else _number(node.operand)


def _updated(node: ast.AST) -> ast.Name | None:
    """The variable of `x += ...` or `x = ... x ...`."""
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return node.target
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
        return target if target.id in _names_in(node.value) else None
    return None


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _drop_mask(source: _Source, node: ast.AST) -> Iterator[Change]:
    if mask := _mask_of(node):
        yield mask, "True"
    if axes := _argument(node, "boundary_check"):
        yield axes, "()"


def _drop_term(source: _Source, node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.BoolOp):
        yield from ((node, source.text(value)) for value in node.values)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        values = [value for each in ast.walk(node) if isinstance(each, ast.Name) for value in source.values_of(each)]
        compares = any(isinstance(each, ast.Compare) for each in (*ast.walk(node), *values))
        if compares or any(node in ast.walk(mask) for mask in filter(None, map(_mask_of, source.around(node)))):
            yield from ((node, source.text(kept)) for kept in (node.left, node.right))


def _flip_comparison(source: _Source, node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.Compare) and (symbol := _SYMBOLS.get(type(node.ops[0]))):
        yield node, source.with_operator(node, node.left, symbol, _FLIPPED[symbol])


def _shift_bound(source: _Source, node: ast.AST) -> Iterator[Change]:
    bounds: list[ast.expr] = []
    if isinstance(node, ast.Compare) and (symbol := _SYMBOLS.get(type(node.ops[0]), "")) in _SHIFTED:
        other, step = _SHIFTED[symbol]
        yield node, source.with_operator(node, node.left, symbol, other)
        yield node.comparators[0], f"{source.operand(node.comparators[0])} {step}"
    elif isinstance(node, ast.Call) and _called(node) == "arange":
        yield node, f"{source.text(node)} + 1"
    elif isinstance(node, ast.Call) and _called(node) in ("range", "static_range"):
        bounds = node.args[:2]
    elif isinstance(node, ast.Call) and _called(node) in _CLAMPS and not _updated(source.parents[node]):
        bounds = node.args[1:3]
    yield from ((bound, f"{source.operand(bound)} {step}") for bound in bounds for step in ("+ 1", "- 1"))


def _change_fill(source: _Source, node: ast.AST) -> Iterator[Change]:
    if not isinstance(node, ast.Call):
        return
    name = _called(node)
    fills = [_argument(node, "other", 2)] if name == "load" else [_argument(node, "value", 1)] if name == "full" else []
    fills += [each for each in node.args[1:] if name == "where" and _number(each) is not None]
    for fill in filter(None, fills):
        real = isinstance(getattr(fill, "value", None), float) or "float" in source.text(fill)
        yield fill, str((float if real else int)(_number(fill) == 0))
    if name in ("zeros", "zeros_like"):
        yield node, f"{source.text(node)} + 1"


def _narrow(source: _Source, node: ast.AST) -> Iterator[Change]:
    if cast := _cast(node):
        if cast[1].attr.startswith("float") and cast[1].attr in _NARROWER:
            yield cast[1], f"{source.text(cast[1].value)}.{_NARROWER[cast[1].attr]}"
    elif isinstance(node, ast.Assign | ast.AugAssign) and (variable := _updated(node)):
        # A loop's variable must keep its type, so each new value passes through the narrow one.
        starts = [value for value in source.values_of(variable) if _called(value) in ("zeros", "full")]
        types = [each for value in starts for each in ast.walk(value) if _last_name(each) in _NARROWER]
        if types and isinstance(wide := types[0], ast.Attribute):
            there_and_back = f".to({source.text(wide.value)}.{_NARROWER[wide.attr]}).to({source.text(wide)})"
            yield node, f"{source.text(node)}; {variable.id} = {variable.id}{there_and_back}"
    elif isinstance(node, ast.Call) and _called(node) in ("sum", "cumsum", "dot") and node.args:
        language = getattr(node.func, "value", None)
        if isinstance(language, ast.Name) and not source.values_of(language) and not _updated(source.parents[node]):
            yield node, f"{source.text(node)}.to({language.id}.float16).to({language.id}.float32)"


def _drop_wide_cast(source: _Source, node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.Call) and (cast := _cast(node)) and cast[1].attr in ("int64", "uint64"):
        yield node, source.text(cast[0])


def _swap_operator(source: _Source, node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.BinOp | ast.AugAssign) and (symbol := _SYMBOLS.get(type(node.op))):
        left = node.left if isinstance(node, ast.BinOp) else node.target
        yield node, source.with_operator(node, left, symbol, _SWAPPED[symbol])
    elif isinstance(node, ast.Call) and (name := _called(node)) in _OPPOSITES:
        yield node.func, source.text(node.func).removesuffix(name) + _OPPOSITES[name]


def _drop_effect(source: _Source, node: ast.AST) -> Iterator[Change]:
    calls = isinstance(node, ast.Expr) and _called(node.value) not in ("", *_INERT)
    if isinstance(node, ast.stmt) and (calls or _updated(node)):
        yield node, "pass"
    elif isinstance(node, ast.Call) and _called(node) in ("abs", *_CLAMPS) and node.args:
        # Of `best = maximum(best, new)`, dropping the statement already keeps the first operand.
        running = (variable := _updated(source.parents[node])) and variable.id == _last_name(node.args[0])
        yield node, source.text(node.args[-1 if running and _called(node) != "clamp" else 0])


KINDS: dict[str, Callable[[_Source, ast.AST], Iterator[Change]]] = {
    "drop-mask": _drop_mask,
    "drop-term": _drop_term,
    "flip-comparison": _flip_comparison,
    "shift-bound": _shift_bound,
    "change-fill": _change_fill,
    "narrow": _narrow,
    "drop-64-bit-cast": _drop_wide_cast,
    "swap-operator": _swap_operator,
    "drop-effect": _drop_effect,
}


def _jit_functions(tree: ast.Module, launcher: str) -> list[ast.FunctionDef]:
    """Those that the launcher names, directly or not. One file may hold the kernels of several contracts."""

    def defines(statement: ast.stmt) -> set[str]:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            return {statement.name}
        binding = (each for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store))
        functions = {each.name for each in ast.walk(statement) if isinstance(each, ast.FunctionDef)}
        return functions.union(*map(_names_in, binding))

    names, reached = {launcher}, []
    while found := [each for each in tree.body if each not in reached and defines(each) & names]:
        reached += found
        names = names.union(*map(_names_in, found))
    return [each for top in reached for each in ast.walk(top) if isinstance(each, ast.FunctionDef) and _is_jit(each)]


def _is_jit(node: ast.AST) -> bool:
    return any("jit" in (_last_name(each), _called(each)) for each in getattr(node, "decorator_list", ()))


def _computing(node: ast.AST) -> Iterator[ast.AST]:
    if _called(node) not in _INERT and not isinstance(node, ast.Assert | ast.JoinedStr):
        yield node
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "annotation", None):
                yield from _computing(child)


def mutants_of(text: str, launcher: str) -> list[Mutant]:
    """Every mutant of the `@triton.jit` functions in `text` that the function called `launcher` can reach."""
    source = _Source(text)
    statements = [statement for function in _jit_functions(source.tree, launcher) for statement in function.body]
    changes = {
        (*source.span(target), source.fitted(target, new)): (target, kind)
        for statement in statements
        for node in _computing(statement)
        for kind, changes_of in KINDS.items()
        for target, new in changes_of(source, node)
    }
    mutants, taken = [], Counter[str]()
    for (start, end, new), (target, kind) in sorted(changes.items(), key=lambda change: change[0]):
        name = f"{target.lineno}:{target.col_offset + 1}:{kind}"
        taken[name] += 1
        number = f"-{taken[name]}" * (taken[name] > 1)
        mutants.append(Mutant(name + number, kind, target.lineno, source.bytes, start, end, new))
    return mutants
