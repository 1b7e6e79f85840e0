"""Imports go one way: a package uses only those listed before it."""

import ast
from pathlib import Path

import underglass

SOURCE = Path(__file__).parents[1] / "src" / "underglass"
LAYERS = [
    "errors",
    "progress",
    "cache",
    "layout",
    "elf",
    "dwarf",
    "linux",
    "ir",
    "x86",
    "symbols",
    "reports",
    "runtime",
    "process",
    "snippets",
    "patch",
    "engine",
    "api",
    "analysis",
    "tools",
    "cli",
]
OPEN_TO_TOOLS = {"errors", "layout", "reports", "api", "analysis", "tools"}
ABOVE_API = LAYERS[LAYERS.index("api") + 1 :]


def imports():
    """(file, its layer, a layer that it imports) for the whole package."""
    for path in SOURCE.rglob("*.py"):
        layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                is_public = name.removeprefix("underglass.") in underglass.__all__
                if name.startswith("underglass.") and not (is_public and layer in ABOVE_API):
                    yield path, layer, name.split(".")[1]


def test_packages_import_only_earlier_ones():
    found = list(imports())
    assert found
    assert [(path, used) for path, layer, used in found if LAYERS.index(used) > LAYERS.index(layer)] == []


def test_tools_use_only_the_api_and_the_shared_analyses():
    assert [(p, used) for p, layer, used in imports() if layer == "tools" and used not in OPEN_TO_TOOLS] == []


def test_each_name_in_the_stub_is_public_and_can_be_imported():
    stub = ast.parse((SOURCE / "__init__.pyi").read_text())
    assert [alias.name for statement in stub.body for alias in statement.names] == underglass.__all__
    assert all(callable(getattr(underglass, name)) for name in set(underglass.__all__) - {"memory", "target"})
