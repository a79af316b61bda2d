"""Finding a task that this process has not imported, without importing anything else."""

import ast
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django_jobgroups.backend.api import AnyTask, Task
from django_jobgroups.compat import TASK_PACKAGES

DECORATORS = {f"{package}{module}.task" for package in TASK_PACKAGES for module in ("", ".base")}
DECORATORS.add("django_jobgroups.backend.task")


def find_task(path: str) -> AnyTask | None:
    module, _, name = path.rpartition(".")
    if not module or not all(part.isidentifier() for part in path.split(".")):
        return None
    if module not in sys.modules:
        source = _source_of(module)
        if not source or not _declares_task(ast.parse(source.read_bytes()), name):
            return None
    # Unlike sys.modules, this waits for another thread that is halfway through the import.
    found: Any = vars(import_module(module)).get(name)
    # isinstance() would evaluate a lazy object.
    return found if issubclass(type(found), Task) and found.module_path == path else None


def _source_of(module: str) -> Path | None:
    # Given a dotted name, find_spec() would import the parent packages.
    top, *rest = module.split(".")
    if top == "__main__" or not (spec := find_spec(top)):
        return None
    candidates = [Path(spec.origin)] if spec.origin and not rest else []
    for folder in spec.submodule_search_locations or ():
        stem = Path(folder, *rest)
        candidates += [stem / "__init__.py", stem.with_suffix(".py")]
    return next((file for file in candidates if file.suffix == ".py" and file.is_file()), None)


def _declares_task(module: ast.Module, name: str) -> bool:
    """Whether the module has a function of that name under the framework's ``@task``."""
    imported = _imported_names(module)
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
            for decorator in node.decorator_list:
                called = decorator.func if isinstance(decorator, ast.Call) else decorator
                first, dot, rest = ast.unparse(called).partition(".")
                if imported.get(first, first) + dot + rest in DECORATORS:
                    return True
    return False


def _imported_names(module: ast.Module) -> dict[str, str]:
    """The dotted path behind each name that an import binds."""
    paths = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths.update({alias.asname or alias.name: prefix + alias.name for alias in node.names})
    return paths
