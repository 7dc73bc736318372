"""A digest of some definitions and all that they refer to, which is blind to comments, places and most names.

Equal digests must mean equal behaviour. Where that cannot be told from the source, `Opaque` is raised.
"""

import ast
import builtins
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from tf_contract.review.definitions import (
    FUNCTIONS,
    IMPORTS,
    Definition,
    Meaning,
    Repository,
    Source,
    is_jit,
    is_remark,
    last_name,
)

# Through these, code reaches what its text does not name.
_REFLECTIVE_BUILTINS = {"eval", "exec", "globals", "locals", "vars", "__import__"}
_REFLECTIVE_LIBRARIES = ("importlib", "runpy", "pkgutil", "inspect", "sys.modules")
_ALWAYS_LOADED = {*sys.stdlib_module_names, "numpy", "tf_contract", "torch", "triton"}


class Opaque(Exception):
    """The source does not show all that the code depends on."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


class Slice:
    """Without `bodies`, Triton functions count by their signatures alone. Unless `whole`, a contract's kernel and
    controls are left out of it."""

    def __init__(self, repository: Repository, *, bodies: bool = True, whole: bool = True) -> None:
        self.repository, self.bodies, self.whole = repository, bodies, whole
        self.statements: dict[ast.stmt, Source] = {}
        self.mutates = False  # some function changes what it did not make
        self._numbers: dict[Definition | Source, int] = {}
        self._waiting: list[tuple[Source, ast.stmt]] = []
        self._texts: list[object] = []

    def token(self, meaning: Meaning) -> str:
        """Definitions are numbered as they are met, so their names do not matter."""
        if isinstance(meaning, str):
            if f"{meaning}.".startswith(tuple(f"{name}." for name in _REFLECTIVE_LIBRARIES)):
                raise Opaque(f"it uses {meaning}")
            return meaning
        if meaning not in self._numbers:
            self._numbers[meaning] = len(self._numbers)
            if isinstance(meaning, Definition):
                self._waiting += [(meaning.source, each) for each in meaning.source.bindings[meaning.name]]
            else:
                self._texts.append(self._members(meaning))
        return f"#{self._numbers[meaning]}"

    def _members(self, source: Source) -> list[tuple[str, str]]:
        """A module that is passed around as a value may be asked for anything."""
        inner = [name.rpartition(".")[2] for name in list(sys.modules) if name.rpartition(".")[0] == source.name]
        starred = [name for module in source.stars for name in vars(sys.modules[module]) if not name.startswith("_")]
        names = sorted({*source.bindings, *source.imports, *inner, *starred})
        return [(name, self.token(self.repository.member(source, name))) for name in names]

    def follow(self, roots: Iterable[Meaning]) -> "Slice":
        self._texts += [self.token(root) for root in roots]
        while self._waiting:
            source, statement = self._waiting.pop(0)
            if statement not in self.statements:
                self.statements[statement] = source
                self._texts.append(_Statement(self, source, statement).text(statement))
        return self

    def digest(self, roots: Iterable[Meaning], loaded: list[Source]) -> str:
        """Whatever any `loaded` module does as it is imported counts too, as it may patch the code under test."""
        self.follow(roots)
        done: list[Source] = []
        while fresh := [each for each in dict.fromkeys([*loaded, *self.statements.values()]) if each not in done]:
            done += fresh
            self._waiting += [(each, effect) for each in fresh for effect in _effects(self.repository.root, each)]
            self.follow(())
        met = {statement: number for number, statement in enumerate(self.statements)}
        ordered = [each for each in done if _effects(self.repository.root, each) or _rebinds(each)]
        orders = [[met[statement] for statement in each.statements if statement in met] for each in ordered]
        imported = {what.module.partition(".")[0] for each in done for what in each.imports.values()}
        libraries = [name for name in imported - _ALWAYS_LOADED if isinstance(self.repository.module(name), str)]
        return digest_of(self._texts, orders, sorted(libraries))


def _rebinds(source: Source) -> bool:
    return any(len(statements) > 1 for statements in source.bindings.values())


def _called_on_import(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Call):
        yield node.func
    yield from getattr(node, "decorator_list", ())
    yield from getattr(node, "bases", ())
    deferred = node.body if isinstance(node, FUNCTIONS) else [node.body] if isinstance(node, ast.Lambda) else []
    for child in ast.iter_child_nodes(node):
        if child not in deferred:
            yield from _called_on_import(child)


@cache
def _effects(root: str, source: Source) -> list[ast.stmt]:
    """The statements that may do more than bind a name."""

    def only_binds(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(isinstance(node, ast.Attribute | ast.Subscript) for each in targets for node in ast.walk(each)):
                return False
        elif not isinstance(statement, (*FUNCTIONS, *IMPORTS, ast.ClassDef)):
            return False
        callees = Slice(Repository(root), bodies=False)
        reader = _Statement(callees, source, statement)
        for callee in _called_on_import(statement):
            meaning, _ = reader.resolved(callee)
            if isinstance(meaning, Definition) and (not meaning.function or callees.follow([meaning]).mutates):
                return False
        return True

    return [statement for statement in source.statements if not only_binds(statement)]


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


@cache
def _names_in(statement: ast.stmt) -> tuple[set[str], set[str], bool]:
    """Those that it assigns, its parameters, and whether it holds a class, whose names are attributes."""
    nodes = list(ast.walk(statement))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    return assigned, parameters, any(isinstance(node, ast.ClassDef) for node in nodes)


class _Statement:
    """The text of one top-level statement. Names are replaced one for one, so scopes need no analysis."""

    def __init__(self, part_of: Slice, source: Source, statement: ast.stmt) -> None:
        self.slice, self.repository, self.source, self.top = part_of, part_of.repository, source, statement
        assigned, self.parameters, self.has_class = _names_in(statement)
        self.jit = is_jit(statement)
        inner = isinstance(statement, FUNCTIONS) or self.has_class
        self.shadowing = self.parameters | (assigned if inner else set())
        # Callers name a Python function's parameters, and a Triton function's are followed to its launches.
        free = assigned | self.parameters if self.jit else assigned - self.parameters
        self.renamed = set() if self.has_class else free - vars(builtins).keys()
        self.numbers: dict[str, int] = {}
        if isinstance(statement, ast.FunctionDef) and self.jit:
            self.numbers = {name: number for number, name in enumerate(_parameters(statement))}

    def resolved(self, node: ast.AST) -> tuple[Meaning | None, list[str]]:
        """What `a.b.c` stands for, and the attributes that remain."""
        if isinstance(node, ast.Name):
            return self.repository.meaning(self.source, node.id), []
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None, []
        meaning, rest = self.resolved(node.value)
        if isinstance(node, ast.Attribute) and isinstance(meaning, Source | str) and not rest:
            return self.repository.member(meaning, node.attr), []
        return meaning, [*rest, getattr(node, "attr", "[]")]

    def name(self, name: str) -> str:
        if meaning := self.repository.meaning(self.source, name):
            return self.slice.token(meaning) + f" as {name}" * (name in self.shadowing)
        if name in _REFLECTIVE_BUILTINS and name not in self.shadowing:
            raise Opaque(f"it uses {name}()")
        return f"${self.numbers.setdefault(name, len(self.numbers))}" if name in self.renamed else name

    def text(self, node: Any, *, decorating: bool = False) -> Any:
        if isinstance(node, list):
            return [self.text(each, decorating=decorating) for each in node if not is_remark(each)]
        if not isinstance(node, ast.AST):
            return repr(node)
        self._note_mutation(node)
        if isinstance(node, ast.Name):
            return self.name(node.id)
        if isinstance(node, ast.Attribute) and (member := self._module_member(node)):
            return member
        if decorating and isinstance(node, ast.Constant) and node.value in self.parameters:
            return "quoted", self.name(str(node.value))
        fields = dict(ast.iter_fields(node))
        special: dict[str, Any] = {}
        if isinstance(node, IMPORTS):
            found = self.source.imported_by(node)
            special["names"] = [(alias, self.slice.token(self.repository.imported(what))) for alias, what in found]
            special["dotted"] = [
                self.slice.token(self.repository.module(each.name)) for each in node.names if "." in each.name
            ]
            self.renamed = self.renamed - {alias for alias, _ in special["names"]}
        elif isinstance(node, ast.Global | ast.Nonlocal):
            special["names"] = [self.name(name) for name in node.names]
            if isinstance(node, ast.Global) and set(node.names) - self.source.bindings.keys():
                raise Opaque(f"only a function defines {node.names[0]}")
        elif isinstance(node, ast.arg) and self.jit:
            special["arg"] = self.name(node.arg)
        elif isinstance(node, ast.FunctionDef) and node is self.top:
            special["name"] = self.name(node.name)
            special["decorator_list"] = self.text(node.decorator_list, decorating=self.jit)
            if self.jit and not self.slice.bodies:
                special["body"] = []
        elif isinstance(node, ast.Call):
            special = self._call(node, decorating)
        rest = {key: self.text(value, decorating=decorating) for key, value in fields.items() if key not in special}
        return type(node).__name__, special | rest

    def _module_member(self, node: ast.Attribute) -> str:
        meaning, rest = self.resolved(node)
        if meaning is None or rest or _root_of(node) in self.shadowing:
            return ""
        return self.slice.token(meaning) + f".{node.attr}" * isinstance(meaning, Source)

    def _call(self, node: ast.Call, decorating: bool) -> dict[str, Any]:
        callee, rest = self.resolved(node.func)
        if isinstance(callee, str) and callee.startswith("tf_contract.") and last_name(node) == "contract":
            kept = [each for each in node.keywords if each.arg not in ("target", "controls")]
            return {} if self.slice.whole else {"args": [], "keywords": self.text(kept)}
        function = callee.function if isinstance(callee, Definition) and rest in ([], ["[]"]) else None
        if not function or not is_jit(function):
            return {}
        places: dict[str | None, int] = {name: place for place, name in enumerate(_parameters(function))}
        values = [self.text(each.value, decorating=decorating) for each in node.keywords]
        return {
            "keywords": [(places.get(each.arg, each.arg), at) for each, at in zip(node.keywords, values, strict=True)]
        }

    def _note_mutation(self, node: ast.AST) -> None:
        changed = None
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed = _root_of(node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            changed = _root_of(node.value.func) if isinstance(node.value.func, ast.Attribute) else None
        foreign = changed is not None and changed not in self.renamed
        self.slice.mutates |= foreign or isinstance(node, ast.Global) or last_name(node) == "setattr"


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
