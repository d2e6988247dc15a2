"""Every output gives the same statement, and every figure in it is true as it is printed."""

import json
import math
import re
from dataclasses import replace

import pytest

from certkit import check, graph, save_model, verify
from certkit.claims.statement import state_claim
from certkit.plot import plot
from certkit_cli.main import main
from certkit_cli.summary import summarise
from tests.support.traps import model_of, squared_norm

DISTURBED = "[disturbances]\nd = [-0.1, 0.1]\n"


def test_the_summary_the_checker_the_json_and_the_plot_say_the_same(tmp_path, capsys):
    result = verify(model_of("d - x", "-y", tables=DISTURBED + '[time]\nmodel = "rk4"\nsample_time = 0.1'))
    statement = state_claim(result.model.loop, result.claim)
    parts = [statement.sentence, *statement.terms.values(), *(text for _, text in statement.assumptions)]
    assert "d in [-0.1, 0.1], held over each step" in str(statement)
    texts = [summarise(result), " ".join(plot(result).get_supxlabel().split()).replace("- ", "-")]
    for name in ("proof.json", "proof.onnx"):
        save_model(replace(result.model, claim=result.claim), result.proof, path := str(tmp_path / name))
        for command in ("check", "show", "verify"):
            assert main([command, path]) == 0
            texts.append(capsys.readouterr().out)
        for command in ("check", "verify"):
            main([command, path, "--json"])
            assert json.loads(capsys.readouterr().out)["statement"] == str(statement)
    assert all(part.replace("- ", "-") in text.replace("- ", "-") for part in parts for text in texts)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (DISTURBED, "d in [-0.1, 0.1], varying arbitrarily in time"),
        (DISTURBED + '[time]\nmodel = "euler"\nsample_time = 0.1', "held over each step"),
        (
            '[parameters]\nd = { nominal = 0, range = ["-pi/100", "sin(0.01)"] }',
            "d in [-pi/100, sin(0.01)], constant",
        ),
        (DISTURBED + '[simulation]\nwrap = ["x"]', "the proof neither wraps nor clips x"),
        (DISTURBED + '[require]\nsettle = { x = "0.5 + d" }', "[require] sees the nominal value of d"),
    ],
)
def test_assumptions_are_named(tables, words):
    assert words in verify(model_of("d - x", tables=tables)).to_dict()["statement"]


@pytest.mark.parametrize("steepness", [1, 15, 25])
def test_the_figures_are_those_of_the_printed_level(steepness):
    result = verify(
        model_of("x^3 - x", box="[-2, 2]", v=lambda x: graph.sigmoid(steepness * squared_norm(x)))
    )
    text = summarise(result)
    level = float(re.search(r"V <= (\S+)", text)[1])
    reach = math.sqrt(math.log(level / (1 - level)) / steepness)
    assert (level, 0.999 < reach < 1) == (result.level, True)
    assert float(re.search(r"at least (\S+)", text)[1]) <= 2 * reach
    assert reach <= float(re.search(r"lies within +x in \[\S+, (\S+)\]", text)[1])
    legend = [entry.get_text() for entry in plot(result).subfigs[0].legends[0].get_texts()]
    assert f"proved region, V <= {level!r}" in legend
    assert check((replace(result.model, claim=result.claim), result.proof), workers=1).accepted


@pytest.mark.parametrize("states", [1, 3])
def test_the_volume_counts_nothing_of_a_box_whose_ends_are_loosely_known(states):
    ends = '["-2e10*(1 - cos(1e-5))", "2e10*(1 - cos(1e-5))"]'  # Just under 1.
    assert (
        0.9 * 2**states
        < verify(model_of(*(f"-{x}" for x in "xyz"[:states]), box=ends)).volume.lower
        < 2**states
    )
