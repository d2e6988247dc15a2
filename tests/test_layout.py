"""Imports point one way, and the quick paths stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import certkit

ROOT = Path(__file__).parent.parent
PACKAGES = [ROOT / "certkit", ROOT / "controllers" / "certkit_controllers", ROOT / "cli" / "certkit_cli"]
SOURCES = [(package, path) for package in PACKAGES for path in sorted(package.rglob("*.py"))]

# A part of the core may import those in earlier groups.
LAYERS = [
    "errors",
    "graph claim",
    "float_mode source",
    "files certificate query runner",
    "system archive",
    "model",
    "result store native",
    "proof onnx checker",
    "load smt plot",
    "training",
    "evaluation",
    "certification",
    "__init__",
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer.split()}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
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


def test_only_the_command_line_prints():
    for package, path in SOURCES:
        calls = [node.func for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
        assert package is PACKAGES[2] or "print" not in {getattr(call, "id", None) for call in calls}, path


@pytest.mark.parametrize("name", certkit.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(certkit, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


def test_importing_certkit_loads_no_library():
    code = "import sys, certkit; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
