"""The import rules between the packages of oat_na."""

import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import oat_na

PACKAGE_DIRECTORY = Path(oat_na.__file__).parent
# A package may import only itself and those after it.
LAYERS = (
    "cli",
    "api",
    "io",
    "analysis",
    "inversion",
    "operators",
    "networks",
    "priors",
    "signal",
    "raytracing",
    "ocean",
    "execution",
    "core",
)
IO_IMPORTERS = {"cli", "api", "io"}
ENTRY_POINTS = {"__init__", "__main__"}
DATA_PACKAGES = {"configs", "data_catalog"}
DYNAMIC_IMPORT_FUNCTIONS = {"import_module", "__import__"}


def find_imported_modules(source, package):
    """Yield the line number and absolute name of every import in a module of `package`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = resolve_name("." * level + (module or ""), package)
                names = [f"{parent}.{alias.name}" for alias in aliases]
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function),
                args=[ast.Constant(value=str(name)), *_],
            ) if function in DYNAMIC_IMPORT_FUNCTIONS:
                names = [resolve_name(name, package)]
            case _:
                names = []
        for name in names:
            yield node.lineno, name


def get_layer(imported_name):
    """Get the package of oat_na that an import refers to, or None if the rules do not apply."""
    root, *parts = imported_name.split(".")
    if root != "oat_na" or (parts and parts[0] in DATA_PACKAGES):
        return None
    if not parts or parts[0] in oat_na.__all__:
        return "api"  # the top-level package re-exports it
    return parts[0]


def list_dependencies(layer):
    """List the location and the imported package of every internal import in `layer`."""
    dependencies = []
    for path in sorted((PACKAGE_DIRECTORY / layer).rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY.parent)
        package = ".".join(relative_path.parent.parts)
        for line_number, name in find_imported_modules(path.read_text(encoding="utf-8"), package):
            if imported_layer := get_layer(name):
                dependencies.append((f"{relative_path}:{line_number}: {name}", imported_layer))
    return dependencies


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import oat_na.io.fields", "io"),
        ("import oat_na.io.fields as fields", "io"),
        ("from oat_na.io.fields import read_fields", "io"),
        ("from oat_na import io", "io"),
        ("lazy import oat_na.io", "io"),
        ("lazy from oat_na.io import fields", "io"),
        ("from ..io import fields", "io"),
        ("from .. import io", "io"),
        ("from . import grid", "core"),
        ("def read():\n    from oat_na.io import fields", "io"),
        ("importlib.import_module('oat_na.io')", "io"),
        ("import oat_na", "api"),
        ("from oat_na import invert", "api"),
        ("import io", None),
    ],
)
def test_import_statement_is_detected(source, expected):
    actual = [get_layer(name) for _, name in find_imported_modules(source, "oat_na.core")]
    assert actual == [expected]


def test_every_package_is_listed():
    top_level_names = {
        path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py")
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    assert top_level_names - ENTRY_POINTS - DATA_PACKAGES == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    allowed = LAYERS[LAYERS.index(layer) :]
    violations = [location for location, used in list_dependencies(layer) if used not in allowed]
    assert violations == []


def test_only_api_and_cli_import_io():
    violations = [
        location
        for layer in set(LAYERS) - IO_IMPORTERS
        for location, used in list_dependencies(layer)
        if used == "io"
    ]
    assert violations == []


def test_result_analysis_does_not_import_torch():
    script = """
import sys
import oat_na

result = sys.argv[1]
oat_na.evaluate(result, result)
oat_na.average(result, depth=(0, 100))
oat_na.temperature(result, salinity=35, layer=(0, 100))
oat_na.report(result)
print("torch" in sys.modules)
"""
    result_path = Path(__file__).parent / "stored" / "1" / "result.nc"
    output = subprocess.check_output([sys.executable, "-c", script, result_path], text=True)
    assert output.strip() == "False"


def test_wheel_lists_every_package():
    root = Path(__file__).parents[1]
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = {path.parent.relative_to(root) for path in root.glob("oat_na/**/*.py")}
    assert {".".join(directory.parts) for directory in directories} <= set(listed)
