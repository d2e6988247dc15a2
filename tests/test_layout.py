"""Imports point one way, names are unique, and a new kind of thing is a new file."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter

import pytest

import certkit
from tests.support import ROOT

PACKAGES = [ROOT / "certkit", ROOT / "controllers" / "certkit_controllers", ROOT / "cli" / "certkit_cli"]
SOURCES = [(package, path) for package in PACKAGES for path in sorted(package.rglob("*.py"))]

# A part of the core may import those in earlier groups.
LAYERS = [
    "errors clock source",
    "float_mode files kinds",
    "archive runner",
    "graph",
    "query clause multipliers",
    "native",
    "system certificate",
    "embedded",
    "claims",
    "model",
    "result store search",
    "cube_shares ellipsoid_volume",
    "onnx volume smt plot_trajectories",
    "load plot reachability",
    "verification",
    "checker evaluation c_export",
    "training",
    "__init__",
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer.split()}


def tree_of(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def imports_of(path, nodes=None):
    for node in ast.walk(tree_of(path)) if nodes is None else nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_core_never_imports_a_trainer_nor_a_trainer_the_command_line():
    for package, path in SOURCES:
        later = {other.name for other in PACKAGES[PACKAGES.index(package) + 1 :]}
        assert not later & {name[0] for name in imports_of(path)}, path


def test_the_core_is_layered():
    for path in PACKAGES[0].rglob("*.py"):
        part = path.relative_to(PACKAGES[0]).parts[0].removesuffix(".py")
        used = {name[1] for name in imports_of(path) if name[0] == "certkit" and len(name) > 1} - {part}
        assert all(RANK[other] < RANK[part] for other in used), (path, used)


def test_no_modules_import_each_other():
    paths = {path.relative_to(package.parent).with_suffix("").parts: path for package, path in SOURCES}
    paths = {name[:-1] if name[-1] == "__init__" else name: path for name, path in paths.items()}

    def module_of(name):
        return tuple(name) if tuple(name) in paths else tuple(name[:-1])

    def at_run_time(tree):
        return (node for top in tree.body if not isinstance(top, ast.If) for node in ast.walk(top))

    needs = {name: set(map(module_of, imports_of(p, at_run_time(tree_of(p))))) for name, p in paths.items()}
    order = graphlib.TopologicalSorter({name: used & paths.keys() - {name} for name, used in needs.items()})
    assert len(list(order.static_order())) == len(SOURCES)


def test_no_two_classes_share_a_name():
    classes = (
        node.name for _, path in SOURCES for node in tree_of(path).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in Counter(classes).items() if count > 1] == []


def test_kinds_are_named_only_by_their_own_classes():
    kinds = {"continuous", "map", "euler", "rk4", "asymptotic", "reaches-ball", "reaches-set"}
    for _, path in SOURCES:
        for test in (
            node for node in ast.walk(tree_of(path)) if isinstance(node, ast.Compare | ast.match_case)
        ):
            assert not kinds & {node.value for node in ast.walk(test) if isinstance(node, ast.Constant)}, path


def test_only_the_command_line_prints():
    for package, path in SOURCES:
        calls = [node.func for node in ast.walk(tree_of(path)) if isinstance(node, ast.Call)]
        assert package is PACKAGES[2] or "print" not in {getattr(call, "id", None) for call in calls}, path


def test_each_folder_of_the_core_has_its_tests():
    folders = {path.parent.name for path in PACKAGES[0].glob("*/__init__.py")}
    assert folders <= {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}


@pytest.mark.parametrize("name", certkit.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(certkit, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


def test_importing_certkit_loads_no_library():
    code = "import sys, certkit; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
