"""The checker accepts what `verify` proves, and nothing that has been made false."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from certkit import graph
from certkit.certificate import Certificate, quadratic
from certkit.checker import check as entry
from certkit.checker import workers
from certkit.checker.check import check
from certkit.checker.doubles import Doubles
from certkit.checker.replay import Agenda, Replay
from certkit.claims.asymptotic import Asymptotic
from certkit.claims.proof import LocalArgument, Proof
from certkit.claims.reaches_ball import ReachesBall
from certkit.claims.reaches_set import ReachesSet
from certkit.model import Model
from certkit.store.certificate_file import certificate_text, content_hash
from certkit.system.load import parse_system
from certkit.system.time.bounds import FlowBounds, LoopBounds
from certkit.verification import verify
from certkit_cli.main import main

PENDULUM = """
name = "swing"
[parameters]
m = {mass}
[states]
theta = ["-pi", "pi"]
omega = [-8, 8]
[inputs]
u = [-1, 1]
[dynamics]
theta = "omega"
omega = "19.62*sin(theta) + (u - 0.1*omega + {push})/(0.25*m)"
"""
RANGE = "{ nominal = 0.15, range = [0.145, 0.155] }"
WIND = "[disturbances]\nwind = [-0.002, 0.002]\n"
RK4, EULER = (f'[time]\nmodel = "{kind}"\nsample_time = 0.02\n' for kind in ("rk4", "euler"))
CASES = {
    "ball": ("0.15", "", 0.2, "reaches-ball"),
    "asymptotic": ("0.15", "", None, "asymptotic"),
    "rk4-ball": ("0.15", RK4, 0.2, "reaches-ball"),
    "rk4-asymptotic": ("0.15", RK4, None, "asymptotic"),
    "euler-asymptotic": ("0.15", EULER, None, "asymptotic"),
    "uncertain-ball": (RANGE, "", 0.2, "reaches-ball"),
    "uncertain-asymptotic": (RANGE, "", None, "asymptotic"),
    "disturbed": ("0.15", WIND, None, "reaches-set"),
    "euler-disturbed": ("0.15", WIND + EULER, None, "reaches-set"),
}
NO_TREES = Proof("none", {})


@cache
def proved(case):
    mass, tables, eps, _ = CASES[case]
    system = parse_system(PENDULUM.format(mass=mass, push="wind" if "wind" in tables else 0) + tables, case)
    controller = graph.matmul([[-1.97725, -0.97624]], system.x)
    certificate = quadratic(system.x, [[1.40973, 0.074147], [0.074147, 0.036609]], [0, 0])
    result = verify(Model(system, controller, certificate), eps=eps)
    assert result.proved, result.reason
    return replace(result.model, claim=result.claim), result.proof


def scalar_model(dynamics, claim, tables="", value=lambda x: x * x, box="[-2, 2]"):
    system = parse_system(f'[states]\nx = {box}\n[dynamics]\nx = "{dynamics}"\n{tables}', "a test")
    return Model(system, None, Certificate(value(system.x)), claim)


def verdict_of(model, proof=NO_TREES):
    return check((model, proof), workers=1, timeout=300)


def stored(tmp_path, case="asymptotic", edit=lambda document: None, rehash=True):
    document = json.loads(certificate_text(*proved(case)))
    edit(document)
    if rehash:
        document["sha256"] = content_hash(document)
    path = tmp_path / "certificate.json"
    path.write_text(json.dumps(document))
    return str(path)


@pytest.mark.parametrize("case", CASES)
def test_real_proofs_are_accepted_and_a_higher_level_is_not(case):
    model, proof = proved(case)
    assert model.claim.kind == CASES[case][-1]
    assert proof.subdivisions
    verdict = verdict_of(model, proof)
    assert verdict.accepted, verdict.reason
    raised = verdict_of(replace(model, claim=replace(model.claim, level=model.claim.level * 1.01)), proof)
    assert raised.status == "rejected"
    assert "is violated at" in raised.reason


@pytest.mark.parametrize("case", ["ball", "asymptotic", "euler-disturbed"])
def test_a_proof_without_subdivisions_is_checked_from_the_roots(case):
    model, proof = proved(case)
    assert verdict_of(model, replace(proof, subdivisions={})).accepted


@pytest.mark.parametrize("case", ["ball", "asymptotic", "euler-disturbed"])
def test_a_whole_check_in_arb_agrees(case, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(Doubles, "span")
    monkeypatch.setattr(entry, "SECONDS_ALONE", 600)
    assert main(["check", stored(tmp_path, case), "--arb"]) == 0
    assert "in Arb's balls" in capsys.readouterr().out
    assert main(["check", stored(tmp_path, case, in_claim(level=3.0)), "--arb"]) == 1
    assert "is violated" in capsys.readouterr().out


@pytest.mark.parametrize("last", [graph.sigmoid, graph.tanh])
def test_neural_certificates(last):
    system = proved("ball")[0].system
    rng = np.random.default_rng(0)
    hidden = graph.tanh(graph.matmul(rng.normal(size=(6, 2)) * 0.2, system.x) + rng.normal(size=6))
    core = proved("ball")[0].certificate.value + graph.matmul(rng.normal(size=6) * 0.01, hidden)
    action = graph.matmul([[-1, 1]], graph.relu(graph.matmul([[2, 1], [-2, -1]], system.x) + 0.05)) * 0.9
    result = verify(Model(system, action, Certificate(last(core))), eps=0.5)
    model = replace(result.model, claim=result.claim)
    assert verdict_of(model, result.proof).accepted
    for change in ({"level": result.level * 1.01}, {"level": 1.0}, {"trapping_level": -1.0}):
        assert (
            verdict_of(replace(model, claim=replace(result.claim, **change)), result.proof).status
            == "rejected"
        )


def in_system(old, new):
    def edit(document):
        assert old in document["system"]
        document["system"] = document["system"].replace(old, new)

    return edit


def in_claim(**changes):
    return lambda document: document["claim"].update(changes)


def in_local(**changes):
    return lambda document: document["proof"]["local"].update(changes)


def scale_weights(nodes, size, factor):
    first = next(node for node in nodes if len(node.get("values", ())) == size)
    first["values"][0] *= factor


def negate_polynomial(document):
    local = document["proof"]["local"]
    local["coefficients"] = [-value for value in local["coefficients"]]


def cut_encoding(document):
    record = document["proof"]["subdivisions"]["decrease"]
    record["tree"] = record["tree"][:-8]


TAMPERINGS = {
    "level": ("ball", in_claim(level=1.2), "decrease is violated"),
    "gain": ("ball", lambda d: scale_weights(d["controller"], 2, 0.2), "violated"),
    "V": ("ball", lambda d: scale_weights(d["certificate"]["V"], 4, 2), "violated"),
    "dynamics": ("ball", in_system("19.62", "21"), "decrease is violated"),
    "input range": ("ball", in_system("[-1, 1]", "[-0.9, 0.9]"), "decrease is violated"),
    "box": ("ball", in_system('["-pi", "pi"]', "[-0.5, 0.5]"), "boundary:0"),
    "sample time": ("rk4-ball", in_system("0.02", "0.2"), "violated"),
    "uncertainty": ("uncertain-ball", in_system("0.155", "0.2"), "decrease is violated"),
    "ball": ("ball", in_claim(eps=[1.0, 1.0]), "target is violated"),
    "ball off the box": ("ball", in_claim(eps=[0.2, 9.0]), "inside the box"),
    "centre": ("ball", in_claim(equilibrium=[0.0, 0.5], eps=[0.01, 0.01]), "decrease"),
    "trapping level": ("ball", in_claim(trapping_level=0.05), "target is violated"),
    "final set": ("disturbed", in_claim(trapping_level=1e-9), "decrease is violated"),
    "empty region": ("disturbed", in_claim(level=-1.0, trapping_level=-2.0), "target is violated"),
    "kind": ("ball", in_claim(kind="asymptotic"), "eps"),
    "kind and terms": (
        "disturbed",
        in_claim(kind="asymptotic", equilibrium_enclosure=[[-1, 1]] * 2),
        "no local argument",
    ),
    "enclosure": ("asymptotic", in_claim(equilibrium_enclosure=[[0.01, 1], [-1, 1]]), "enclosure"),
    "equilibrium": ("asymptotic", in_system("+ 0)", "+ 1e-9)"), "enclosure"),
    "moving equilibrium": ("uncertain-asymptotic", in_system("+ 0)", "+ 1e-30)"), "moves"),
    "rate": ("asymptotic", in_local(rate=100.0), "contraction:0 is violated"),
    "discrete rate": ("rk4-asymptotic", in_local(rate=2.0), "rate is out of range"),
    "metric": ("asymptotic", in_local(metric=[[1, 2], [2, 1]]), "positive definite"),
    "lopsided metric": ("asymptotic", in_local(metric=[[1, 0.1], [0, 1]]), "symmetric"),
    "basis": ("asymptotic", in_local(basis=[[0, 0], [0, 0]]), "contraction"),
    "short basis": ("asymptotic", in_local(basis=[[1], [0]]), "dimension"),
    "polynomial": ("asymptotic", negate_polynomial, "inner is violated"),
    "missing tree": ("asymptotic", lambda d: d["proof"]["subdivisions"].pop("inner"), "hole"),
    "cut encoding": ("ball", cut_encoding, "subdivision for decrease"),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_tampering_is_rejected_though_the_hash_is_recomputed(name, tmp_path, capsys):
    case, edit, cause = TAMPERINGS[name]
    assert main(["check", stored(tmp_path, case, edit), "--json"]) == 1
    answer = json.loads(capsys.readouterr().out)
    assert answer["status"] == "rejected"
    assert cause in answer["reason"]


def test_a_wrong_hash_is_rejected_though_the_claim_is_true(tmp_path, capsys):
    assert main(["check", stored(tmp_path, "ball", in_claim(level=1.0), rehash=False)]) == 1
    assert "hash" in capsys.readouterr().out
    assert main(["check", stored(tmp_path, "ball", in_claim(level=1.0))]) == 0


BALL = ReachesBall(1.0, 0.011, (0.0,), eps=(0.1,))
MAP = '[time]\nmodel = "map"'


@pytest.mark.parametrize("place", [-0.9371, 0.3, 0.77])
@pytest.mark.parametrize("width", [1e-3, 1e-9])
def test_a_narrow_violation_is_found_and_its_twin_accepted(place, width):
    def with_bump(height):
        return scalar_model(f"-x*(1 - {height}*exp(-((x - {place})/{width})**2))", BALL)

    assert "decrease is violated" in verdict_of(with_bump(1.01)).reason
    assert verdict_of(with_bump(0.99)).accepted


@pytest.mark.parametrize(
    ("dynamics", "tables", "cause"),
    [
        ("-x*(x - 0.7)**2", "", "decrease cannot be shown"),
        ("-x + 0/(x - 0.03)", "", "defined cannot be shown"),
        ("-x - 0.01*sign(x)", "", "defined cannot be shown"),
        ("0.5*x + 1.5*exp(-(x/0.001)**2)", MAP, "image is violated"),
        ("-30*x", '[time]\nmodel = "euler"\nsample_time = 0.1', "violated"),
        ("-27.9*x", '[time]\nmodel = "rk4"\nsample_time = 0.1', "violated"),
    ],
)
def test_false_claims_about_small_systems(dynamics, tables, cause):
    verdict = verdict_of(scalar_model(dynamics, BALL, tables))
    assert verdict.status == "rejected"
    assert cause in verdict.reason


@pytest.mark.parametrize(
    ("dynamics", "tables"),
    [
        ("-x + 0/(x - 1.5)", ""),
        ("0.5*x + 0.01*exp(-(x/0.001)**2)", MAP),
        ("-27.8*x", '[time]\nmodel = "rk4"\nsample_time = 0.1'),
    ],
)
def test_true_claims_about_small_systems(dynamics, tables):
    assert verdict_of(scalar_model(dynamics, BALL, tables)).accepted


def test_v_must_be_defined_all_over_the_box():
    model = scalar_model("-x", BALL, value=lambda x: x * x + 0 * graph.log(1.9 - x))
    assert "defined cannot be shown" in verdict_of(model).reason


@pytest.mark.parametrize(("sign", "face"), [(1, "high"), (-1, "low")])
def test_a_map_may_not_leave_the_box_though_v_decreases(sign, face):
    box = "[-2, 0.4]" if sign > 0 else "[-0.4, 2]"
    assert f"boundary:0:{face} is violated" in verdict_of(scalar_model("-0.5*x", BALL, MAP, box=box)).reason
    assert verdict_of(scalar_model("0.5*x", BALL, MAP, box=box)).accepted


def test_a_second_equilibrium_in_the_inner_set_is_found():
    local = LocalArgument(((1.0,),), 0.001, 0.01, ((1.0,),), (1.0,), ((2,),), (1.0,))
    claim = Asymptotic(1.0, 0.5, (0.0,), enclosure=((0.0, 0.0),))
    proof = Proof("none", {}, local)
    assert "inner is violated" in verdict_of(scalar_model("-x*(x - 0.2)*(x - 0.3)", claim), proof).reason
    assert verdict_of(scalar_model("-x*((x - 0.2)*(x - 0.3) + 0.01)", claim), proof).accepted


def test_a_kinked_certificate():
    system = parse_system(
        '[states]\na = [-2, 2]\nb = [-2, 2]\n[dynamics]\na = "-a + b/2"\nb = "-b"', "a test"
    )
    value = graph.maximum(graph.absolute(system.x[0]), graph.absolute(system.x[1]))
    claim = ReachesBall(1.0, 0.3, (0.0, 0.0), eps=(0.2, 0.2))
    assert verdict_of(Model(system, None, Certificate(value), claim)).accepted


def test_the_command_states_the_claim_and_the_system(tmp_path, capsys):
    assert main(["check", stored(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert output.startswith("ACCEPTED for swing (asymptotic)")
    assert f"V <= {proved('asymptotic')[0].claim.level!r}" in output
    assert "19.62*sin(theta)" in output


def test_a_timeout_is_no_verdict(tmp_path, capsys):
    assert main(["check", stored(tmp_path), "--timeout", "1e-6", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["status"] == "unknown"


@pytest.mark.parametrize("missing", ["claim", "proof", "certificate"])
def test_nothing_to_check_is_bad_input(missing, tmp_path, capsys):
    assert main(["check", stored(tmp_path, edit=lambda d: d.update({missing: None}))]) == 2
    assert "nothing to check" in capsys.readouterr().err


def test_workers_agree_with_one_process(tmp_path, monkeypatch):
    alone = check(stored(tmp_path), workers=1)
    monkeypatch.setattr(entry, "SECONDS_ALONE", 0)
    together = check(stored(tmp_path), workers=2)
    assert (together.status, together.boxes) == ("accepted", alone.boxes)
    assert "violated" in check(stored(tmp_path, edit=in_claim(level=1.2)), workers=2).reason
    assert check(stored(tmp_path), workers=2, timeout=0.1).status == "unknown"


def test_work_that_is_under_way_at_the_deadline_is_not_done(monkeypatch):
    agenda, clock = Agenda(Replay(*proved("ball")).covers[:1]), iter([0.0, 2.0])
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0)
    assert not list(
        workers.in_parallel(workers.Errand(certificate_text(*proved("ball")), False), agenda, 1, 1.0)
    )
    assert agenda.has_more()


def test_a_cluster_agrees_with_one_process(scheduler, tmp_path, capsys):
    options = ["--scheduler", scheduler.scheduler_address, "--json"]
    assert main(["check", stored(tmp_path), *options]) == 0
    assert json.loads(capsys.readouterr().out)["boxes"] == check(stored(tmp_path), workers=1).boxes
    assert main(["check", stored(tmp_path, edit=in_claim(level=1.2)), *options]) == 1
    assert main(["check", stored(tmp_path), "--timeout", "1e-6", *options]) == 3


def test_a_dead_worker_is_never_an_acceptance(tmp_path, monkeypatch):
    started = []

    class Doomed(workers.Worker):
        def __init__(self, errand):
            super().__init__(errand)
            started.append(self.process)
            if len(started) == 2:
                self.process.kill()

    monkeypatch.setattr(entry, "SECONDS_ALONE", 0)
    monkeypatch.setattr(workers, "Worker", Doomed)
    with pytest.raises(RuntimeError, match="died"):
        check(stored(tmp_path), workers=2)
    assert all(process.returncode is not None for process in started)


def test_an_unguarded_script_runs_once_and_loads_no_prover(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from certkit.checker import check\n"
        "from certkit_cli.main import main\n"
        "check.SECONDS_ALONE = 0\n"
        f"print('answer', check.check({stored(tmp_path)!r}, workers=2).status)\n"
        "check.SECONDS_ALONE = 60\n"
        f"main(['check', {stored(tmp_path)!r}])\n"
        "print(*sys.modules)\n"
    )
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert output.count("answer accepted") == 1
    assert not {"numba", "torch", "certkit.native", "certkit.search"} & set(output.splitlines()[-1].split())


LOST = "((1e16 + sin(pi/2)) - 1e16)"  # One, but zero in doubles, and the reader cannot tell.


@pytest.mark.parametrize("kind", ["sampled", "euler", "rk4"])
def test_the_sample_time_is_the_one_that_is_printed(kind):
    def verdict_for(dynamics, sample_time):
        model = scalar_model(dynamics, BALL, f'[time]\nmodel = "{kind}"\nsample_time = "{sample_time}"')
        return verdict_of(model, Proof("none", {}, None, LoopBounds(FlowBounds(3, 1, (0.01,)))))

    assert "sample time" in verdict_for("x", f"0.1 - 0.2*{LOST}").reason, "backwards in time, it is stable"
    assert "sample time" in verdict_for("-30*x", f"0.1 - 0.099*{LOST}").reason
    assert verdict_for("-x", "1/3 - 0.2").accepted


def test_a_moving_equilibrium_is_where_it_is_printed():
    def verdict_for(offset, centre):
        tables = (
            "[parameters]\nr = { nominal = 0.001, range = [0, 0.002], measured = true }\n"
            f'[equilibrium]\nx = "r + {offset}"\n[require]\nsettle = {{ x = 0.2 }}'
        )
        claim = ReachesSet(0.2, 0.01, (centre,))
        return verdict_of(scalar_model("r + 1 - x", claim, tables, lambda x: (x - 1) * (x - 1)))

    assert "declared equilibrium" in verdict_for(LOST, 0.0).reason, "it would be said to settle near 0"
    assert verdict_for(1, 1.0).accepted


@pytest.mark.parametrize(("low", "status"), [(f"{LOST} - 0.1", "rejected"), ("-0.1", "accepted")])
def test_no_claim_is_about_an_empty_range(low, status):
    model = scalar_model("-x + 0*d", BALL, f'[disturbances]\nd = ["{low}", 0.1]')
    assert verdict_of(model).status == status
