"""Wrapping a function by its name, `module:qualified.name`, as soon as it exists."""

from __future__ import annotations

import ast
import difflib
import functools
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any, ClassVar

import wrapt

from ..._errors import reraise_if_from_handler
from ..._sensors.frames import is_own_file


class Target:
    """One function to be wrapped. Raises ValueError for a name that is not of the right form."""

    # Code that has been added to the script finds its target here.
    in_script: ClassVar[list[Target]] = []

    def __init__(self, name: str, wrap: Callable[[Any], Any]) -> None:
        module, _, qualified = name.strip().rpartition(":")
        self.name, self._wrap = name, wrap
        self.module = module.strip().removesuffix(".py").removeprefix("./").replace(os.sep, ".")
        self.parts = [part for part in qualified.strip().removesuffix("()").split(".") if part != "<locals>"]
        if not (self.module and self.parts and all(map(str.isidentifier, self.parts))):
            raise ValueError(
                f"--track {name}: expected module:name, such as data:Images.__getitem__ or train:evaluate"
            )
        # Why it has not been wrapped; empty once it has.
        self.trouble = f"{self.module} was never imported"
        self._wrapped: list[tuple[object, str]] = []

    def wrap_when_imported(self) -> None:
        wrapt.register_post_import_hook(self.wrap_in, self.module)

    def wrap_in(self, module: ModuleType) -> None:
        self.bound(module, 0)

    def bound(self, value: Any, depth: int) -> Any:
        """Wrap what the name, from its part at `depth`, means in this value. Returns the value to keep."""
        try:
            path = self.parts[depth:]
            if inspect.isclass(functools.reduce(getattr, path, value)):
                path.append("__init__")
            if path:
                self._replace(functools.reduce(getattr, path[:-1], value), path[-1])
            else:
                value = self._wrap(value)
            self.trouble = ""
        except Exception as error:
            reraise_if_from_handler(error)
            self.trouble = self.trouble and _explained(error)
        return value

    def _replace(self, owner: Any, name: str) -> None:
        # A wrapper on an instance would stop it from being pickled or copied.
        if not isinstance(owner, (type, ModuleType)) and name not in getattr(owner, "__dict__", ()):
            owner = type(owner)
        if not any(each is owner and name == taken for each, taken in self._wrapped):
            original = inspect.getattr_static(owner, name, None) or getattr(owner, name)
            wrapper = self._wrap(original)
            setattr(owner, name, wrapper)
            if isinstance(wrapper, functools.cached_property):
                wrapper.__set_name__(owner, name)
            self._wrapped.append((owner, name))
            for namespace in _namespaces(original) if isinstance(owner, ModuleType) else ():
                namespace.update({key: wrapper for key, each in list(namespace.items()) if each is original})

    def is_in(self, file: str, module: str) -> bool:
        """Whether it names the main script, which is this file and may have been run as this module."""
        dotted = os.path.splitext(file)[0].replace(os.sep, ".")
        return self.module in ("__main__", module) or f".{dotted}".endswith(f".{self.module.lstrip('.')}")


def _explained(error: Exception) -> str:
    if isinstance(error, AttributeError) and error.name:
        owner = getattr(error.obj, "__name__", type(error.obj).__name__)
        return _not_found(owner, error.name, dir(error.obj))
    return str(error)


def _not_found(owner: str, name: str, names: list[str]) -> str:
    similar = difflib.get_close_matches(name, names, n=1)
    return f"{owner} has no {name}" + (f"; did you mean {similar[0]}?" if similar else "")


def _namespaces(function: object) -> Iterator[dict[str, Any]]:
    """Where a function may be bound already: in the program's modules, and in its own, for pickle."""
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}
        if name == getattr(function, "__module__", None) or is_own_file(names.get("__file__") or "<none>"):
            yield names
    # In a spawned worker, the main module is only a copy of its functions' globals.
    for item in list(vars(sys.modules["__main__"]).values()):
        for each in vars(item).values() if isinstance(item, type) else [item]:
            if inspect.isfunction(each) and each.__module__ == "__mp_main__":
                yield each.__globals__


# The script's own functions, which it defines and calls with no import in between


def with_targets_wrapped(code: CodeType, targets: list[Target]) -> CodeType:
    """The script's code, with a statement after each target's definition that wraps it."""
    tree = ast.parse("".join(linecache.getlines(code.co_filename)), code.co_filename)
    if not tree.body:  # it is in a zip file, or has no source
        return code
    for target in targets:
        Target.in_script.append(target)
        names = [name for node in ast.walk(tree) if isinstance(node, ast.stmt) for name in _names_bound(node)]
        script = os.path.basename(code.co_filename)
        is_defined = _wrap_in_scope(tree, target, 0)
        missing = next((part for part in target.parts if part not in names), ".".join(target.parts))
        target.trouble = "its definition never ran" if is_defined else _not_found(script, missing, names)
    return compile(tree, code.co_filename, "exec", dont_inherit=True)


def _wrap_in_scope(node: ast.AST, target: Target, depth: int) -> bool:
    """Follow the name's part at `depth` through one module's or function's blocks. False if absent."""
    name, is_found = target.parts[depth], False
    for _, block in ast.iter_fields(node):
        statements = [each for each in block if isinstance(each, ast.AST)] if isinstance(block, list) else []
        for each in statements:
            if not isinstance(each, (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                is_found |= _wrap_in_scope(each, target, depth)
        last = next((each for each in reversed(statements) if name in _names_bound(each)), None)
        if isinstance(last, (ast.FunctionDef, ast.AsyncFunctionDef)) and target.parts[depth + 1 :]:
            is_found |= _wrap_in_scope(last, target, depth + 1)
        elif last is not None:
            found = f"__import__({__name__!r}, fromlist='_').Target.in_script[{len(Target.in_script) - 1}]"
            added = ast.parse(f"{name} = {found}.bound({name}, {depth + 1})").body[0]
            for part in ast.walk(added):
                ast.copy_location(part, last)
            block.insert(block.index(last) + 1, added)
            is_found = True
    return is_found


def _names_bound(node: ast.AST) -> list[str]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [node.name]
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [(each.asname or each.name).partition(".")[0] for each in node.names]
    if isinstance(node, ast.Assign):
        return [each.id for each in node.targets if isinstance(each, ast.Name)]
    if isinstance(node, ast.AnnAssign) and node.value and isinstance(node.target, ast.Name):
        return [node.target.id]
    return []
