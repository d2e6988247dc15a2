"""`export --to c`: the compiled code does what its header says."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certkit
from certkit import (
    Certificate,
    InputError,
    Model,
    export_c,
    graph,
    load_model,
    load_system,
    save_model,
    verify,
)
from certkit.embedded.c_text import comment
from certkit_cli.main import main
from embedded import failures
from soundness.compiled_c import BUILDS, CORTEX_M4, STRICT, CompiledC, compile_c, for_cortex_m4
from tests.embedded.loops import EVERYTHING, UNSTABLE, compiled, model_of, points_of, proved, unstable
from tests.support import ROOT

PENDULUM = ROOT / "certificates" / "pendulum-ldp.json"


def header_in(folder):
    return " ".join((folder / "controller.h").read_text().replace(" * ", " ").split())


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_the_step_is_that_of_the_proved_loop(delay, tmp_path):
    model = model_of(EVERYTHING.format(delay=delay))
    (exported, code), points = compiled(model, tmp_path), points_of(model)
    assert exported.errors
    assert (code.errors(points) < exported.errors).all()
    assert max(exported.errors) < 1e-5
    rows = points[:, model.system.domain.model_columns].astype(np.float32)
    _, valid, applied, kept = code(rows)
    assert valid.all()
    assert not delay or (np.hstack([applied, kept[:, 2:-2]]) == rows[:, 4:-1]).all()
    assert code.start([*[0] * model.system.x.size, 0.25]) == pytest.approx(
        [0.25, 0.25, *[0, 0] * delay], abs=1e-7
    )


@pytest.mark.parametrize(("activation", "seed"), [(graph.tanh, 0), (graph.relu, 1), (graph.elu, 2)])
def test_random_networks_keep_to_their_bounds(activation, seed, tmp_path):
    rng, system = np.random.default_rng(seed), load_system("pendulum")
    signal = graph.concat([graph.cos(system.x[0]), graph.sin(system.x[0]), system.x[1]])
    for size in (20, 17, 1):
        signal = activation(
            graph.matmul(rng.normal(0, 0.3, (size, signal.size)), signal) + rng.normal(size=size)
        )
    model = Model(system, 0.1 * signal + 0.01 * system.x[0], None)
    exported = export_c(model, None, tmp_path / "net.c")
    for build in BUILDS:
        assert (
            0
            < CompiledC(model, tmp_path / "net.c", build).errors(points_of(model))
            < exported.errors
            < (1e-4,)
        )


@pytest.mark.parametrize("build", BUILDS)
def test_inputs_and_clipped_memory_stay_in_their_real_ranges(build, tmp_path):
    model = model_of(EVERYTHING.format(delay=0))
    values = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-42, 0, 1, -1, 30, -30]
    rows = np.random.default_rng(0).choice(values, (5000, 5))
    rows[:, 2:4] = 0.5
    _, valid, applied, kept = compiled(model, tmp_path, build=build)[1](rows)
    assert (valid == np.isfinite(rows).all(axis=1)).all()
    assert not applied[~valid].any()
    assert (kept[~valid] == 0.5).all()
    ranges = [("-0.1", "0.3"), (-np.pi / 4, np.pi / 4), ("-0.1", "0.7")]
    for column, (low, high) in zip([*applied.T, kept[:, 0]], ranges, strict=True):
        assert 0 < Fraction(column.min()) - Fraction(low) < 1e-7
        assert 0 < Fraction(high) - Fraction(column.max()) < 1e-7


def test_a_nan_from_overflow_gives_an_input_in_range(tmp_path):
    assert abs(compiled(unstable("x*x - 2*x*x"), tmp_path)[1](np.array([[1e30]]))[2]) <= 3


def test_a_constant_command_is_rounded_inwards_too(tmp_path):
    model = model_of(UNSTABLE.format(action="5", arithmetic="float32").replace("[-3, 3]", "[-1, 0.1]"))
    assert 0.0999999 < compiled(model, tmp_path)[1](np.zeros((1, 1)))[2] < 0.1


@pytest.mark.parametrize("build", BUILDS)
def test_the_region_test_errs_only_towards_no(build, tmp_path):
    model = model_of(UNSTABLE.format(action="-2*x", arithmetic="real").replace("[-1, 1]", "[-0.1, 1]"))
    x = model.system.x
    model = replace(model, certificate=Certificate(x * x + 1000 - 1000))
    result = verify(model, level=0.25001)  # Where V rounds down.
    code = compiled(replace(model, claim=result.claim), tmp_path, result.proof, build)[1]
    rows = np.concatenate([np.linspace(0.499, 0.501, 5000), [-0.1, -0.2, np.nan, np.inf, 0, -0.0999999]])
    rows = rows.astype(np.float32).astype(float)
    inside = (rows * rows <= 0.25001) & (rows >= -0.1)
    says_yes = code(rows[:, None])[0]
    assert not (says_yes & ~inside).any()
    assert says_yes[inside & (rows < 0.4997)].all()


def test_a_trained_certificate_is_exported_with_its_region(tmp_path):
    model = load_model(PENDULUM)
    (exported, code), rows = compiled(model, tmp_path), points_of(model).astype(np.float32).astype(float)
    excess = graph.evaluate([model.certificate.value], {model.system.x: rows})[0][:, 0] - model.claim.level
    says_yes = code(rows)[0]
    assert (says_yes == (excess < 0))[np.abs(excess + 1e-3) > 1e-3].all()
    assert code.errors(rows) < exported.errors < (2e-4,)
    assert "NOT PROVED FOR THIS CODE" in header_in(tmp_path)
    assert not exported.covers_code


def test_the_compiled_loop_stays_and_settles_and_a_wrong_one_does_not(tmp_path):
    model, proof = proved(unstable())
    exported, code = compiled(model, tmp_path, proof)
    assert (exported.covers_code, exported.errors) == (True, proof.bounds.rounding)
    assert "PROVED FOR THIS CODE: the claim covers" in header_in(tmp_path)
    assert f"V <= {model.claim.level:g}" in header_in(tmp_path)
    assert not any(failures(code, 50, 200).values())
    code.model = replace(model, system=replace(model.system, dynamics=3 * model.system.x + model.system.u))
    assert failures(code, 50, 20)["left the box"]


@pytest.mark.parametrize("fault", ["controller", "rounding", "count"])
def test_a_stored_claim_is_not_believed(fault, tmp_path):
    model, proof = proved(unstable())
    if fault == "controller":
        model = replace(model, controller=-0.5 * model.system.x)
    else:
        rounding = (1e-9,) if fault == "rounding" else proof.bounds.rounding * 2
        proof = replace(proof, bounds=replace(proof.bounds, rounding=rounding))
    with pytest.raises(InputError, match="certkit verify"):
        export_c(model, proof, tmp_path / "controller.c")
    assert not list(tmp_path.iterdir())


def test_an_empty_list_of_bounds_does_not_switch_rounding_off(tmp_path):
    model, proof = proved(unstable())
    proof = replace(proof, bounds=replace(proof.bounds, rounding=()))
    assert export_c(model, proof, tmp_path / "controller.c").covers_code
    finer_than_rounding = replace(model.claim, trapping_level=1e-20, final_ellipsoid=None)
    with pytest.raises(InputError, match="certkit verify"):
        export_c(replace(model, claim=finer_than_rounding), proof, tmp_path / "other.c")


def test_code_whose_error_has_no_bound_says_so(tmp_path):
    exported, _ = compiled(unstable("-sign(x)"), tmp_path)
    assert (exported.errors, exported.has_region_test) == (None, False)
    assert "NOT PROVED: the model has no claim" in header_in(tmp_path)
    assert "No bound on the code's error is proved" in header_in(tmp_path)


HOSTILE = r"""
name = "*/ #error one /* ??/"
description = "*??/ θ {0} @ */ #error two /*/ \\"
[states]
NULL = { range = [-1, 1], unit = "*/ #error four \\" }
int = [-1, 1]
"θ" = [-1, 1]
u03B8 = [-1, 1]
FLT_MAX = [-1, 1]
[inputs]
__LINE__ = [-1, 1]
[dynamics]
NULL = "__LINE__"
int = "-int"
"θ" = "-θ"
u03B8 = "-u03B8"
FLT_MAX = "-FLT_MAX"
[policy]
action = ["-NULL - θ"]
"""


@given(st.lists(st.text("*/\\?\n\r\0 a-θ", max_size=130), min_size=1, max_size=3))
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
def test_no_text_gets_out_of_a_comment(paragraphs):
    text = comment(*paragraphs)
    assert re.fullmatch(r"/\*[ -~\n]* \*/", text)
    assert not re.search(r"\*/|/\*|\?\?|\\", text[1:-1])


def test_no_name_breaks_the_code_and_two_controllers_share_a_program(tmp_path):
    export_c(model_of(HOSTILE), None, tmp_path / "while.c")
    export_c(unstable("-tanh(x)"), None, tmp_path / "left-wheel.c")
    export_c(unstable("tanh(x)"), None, tmp_path / "dense.c")
    assert re.fullmatch(r"[ -\[\]-~\n]*", (tmp_path / "while.h").read_text())
    (tmp_path / "main.c").write_text("""
        #include "while.h"
        #include "left-wheel.h"
        #include "dense.h"
        int main(void) {
            while_state a; left_wheel_state b; dense_state c;
            float x[while_READINGS] = {0}, u[3];
            x[while_reading_NULL] = 0.25f, x[while_reading_u03B8] = 0.5f, x[while_reading_u03B8_] = 9.0f;
            while_init(&a), left_wheel_init(&b), dense_init(&c);
            while_step(&a, x, u), left_wheel_step(&b, x, u + 1), dense_step(&c, x, u + 2);
            return !(u[while_input___LINE__] == -0.75f && u[1] < -0.24f && u[2] == -u[1]);
        }""")
    compile_c("gcc", *STRICT, *tmp_path.glob("*.c"), "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"], check=False).returncode == 0


@pytest.mark.parametrize(
    "name", ['a"b.c', "a\nb.c", "θ.c", "1st.c", "a.h", "a", "a.c\n", "float.c", "Math.c"]
)
def test_a_file_name_that_c_cannot_use_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=r"cannot name C code|standard C header"):
        export_c(unstable(), None, tmp_path / name)


@pytest.mark.parametrize(
    "flag", ["-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations", "stale"]
)
def test_what_the_bounds_do_not_cover_does_not_compile(flag, tmp_path):
    export_c(unstable(), None, tmp_path / "controller.c")
    if flag == "stale":
        export_c(unstable("-3*x"), None, tmp_path / "other" / "controller.c")
        shutil.copy(tmp_path / "other" / "controller.h", tmp_path)
    with pytest.raises(AssertionError, match="#error"):
        compile_c("gcc", "-fsyntax-only", *[flag] * (flag != "stale"), tmp_path / "controller.c")


@pytest.mark.skipif(not shutil.which(CORTEX_M4[0]), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize("optimisation", ["-O0", "-Os", "-O3"])
def test_it_needs_no_library_on_a_cortex_m4(optimisation, tmp_path):
    export_c(model_of(EVERYTHING.format(delay=8)), None, tmp_path / "delayed.c")
    export_c(load_model(PENDULUM), None, tmp_path / "trained.c")
    for name in ("delayed.c", "trained.c"):
        undefined, (_, *ram) = for_cortex_m4(tmp_path / name, optimisation)
        assert (undefined, ram) == ([], [0, 0])


def test_the_command_overwrites_neither_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_model(*proved(unstable()), "proof.json")
    (tmp_path / "controller.h").write_text("mine")
    assert main(["export", "proof.json", "--out", "controller.c"]) != 0
    assert "controller.h: already exists" in capsys.readouterr().err
    assert not (tmp_path / "controller.c").exists()
    assert main(["export", "proof.json", "--to", "c", "--out", "controller.c", "--force", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["files"], answer["covers_code"]) == (["controller.c", "controller.h"], True)


def test_the_region_test_knows_the_largest_cells_and_no_state_beyond_them(tmp_path):
    system = certkit.parse_system(
        'states = { x = { range = ["-pi", "pi"], periodic = true }, y = [-6, 6] }\ninputs.u = [-4, 4]\n'
        'dynamics = { x = "y", y = "sin(x) + u" }\npolicy.action = ["-3*sin(x) - 2*y"]\n'
        'time = { model = "euler", sample_time = 0.1 }'
    )
    result = certkit.verify(certkit.load_model(None, system, "2*x^2 + x*y + y^2"), enlarge=True)
    model, (low, high) = replace(result.model, claim=result.claim), result.claim.cells.boxes
    rows = np.vstack([points_of(model), low, high, [[0, 5], [3, 0]]]).astype(np.float32).astype(float)
    below = graph.evaluate([model.certificate.value], {system.x: rows})[0][:, 0] <= result.level
    says_yes, in_cells = (
        compiled(model, tmp_path, result.proof)[1](rows)[0] > 0,
        result.claim.cells.contain(rows),
    )
    assert not (says_yes & ~below & ~in_cells).any()
    assert says_yes[: len(points_of(model))].mean() > 0.8 > 0.5 > below.mean()
