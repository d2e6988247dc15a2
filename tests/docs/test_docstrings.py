"""Every name in docs/api.md has a docstring that names its arguments, with an example that runs."""

import doctest
import inspect
import re

import pytest
import sympy
import torch

import certkit
from certkit import graph
from tests.support import ROOT

GRAPHS = (
    (ROOT / "docs" / "api.md")
    .read_text(encoding="utf-8")
    .partition("| In `certkit.graph`")[2]
    .partition("\n\n")[0]
)
PUBLIC = {name: getattr(certkit, name) for name in certkit.__all__}
PUBLIC |= {f"graph.{name}": getattr(graph, name) for name in re.findall(r"`([a-z_0-9]+)[`(]", GRAPHS)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return certkit.train("lqr", preset="paper", out=tmp_path_factory.mktemp("docstrings") / "run")


@pytest.mark.parametrize("name", PUBLIC)
def test_arguments_and_example(name, run, monkeypatch):
    monkeypatch.chdir(run.folder.parent)
    text, x = inspect.getdoc(PUBLIC[name]), run.model.system.x
    if inspect.isfunction(PUBLIC[name]):
        assert [each for each in inspect.signature(PUBLIC[name]).parameters if f"`{each}`" not in text] == []
    known = {"certkit": certkit, "graph": graph, "sympy": sympy, "torch": torch, "x": x, "run": run}
    known |= {"result": run.result, "model": run.model, "system": run.model.system}
    known["value"] = lambda node: graph.evaluate([node], {x: [3, 4]})[0].tolist()
    failed, tried = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, known, name, None, 0)
    )
    assert (failed, tried > 0) == (0, True)
