"""The loop as it runs: each way for a sampled, late or scheduled loop to fail, with a twin that is sound."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
from flint import arb
from scipy.integrate import solve_ivp

import certkit
from certkit import graph
from certkit.checker.balls import evaluate as in_balls
from certkit.checker.balls import precision, vector
from certkit.checker.loop import WiredLoop
from certkit.checker.zeros import vanishes
from certkit.claims import requirements
from certkit.claims.reaches_set import ReachesSet
from certkit.native.bounds import Bounds
from certkit.search.falsifier import Falsifier
from certkit.search.flow_fit import padded
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import FlowBounds, LoopBounds
from certkit.verification import confirm
from soundness.deployed_loops import DeployedLoop, contradiction
from tests.support import long
from tests.support.traps import assert_no_claim, proved, refuted


def loop_of(text, v="x^2"):
    return certkit.load_model(None, certkit.parse_system(text), v)


def sampled(h, model="sampled", delay=0):
    return f'time = {{ model = "{model}", sample_time = {h}, delay = {delay} }}\n'


def scalar(dynamics, action, time, more="", v="x^2", limit=100):
    head = f"states.x = [-1, 1]\ninputs.u = [{-limit}, {limit}]\n"
    return loop_of(f'{head}dynamics.x = "{dynamics}"\npolicy.action = ["{action}"]\n{time}{more}', v)


def checked(model, kind="asymptotic", **options):
    result = certkit.verify(model, **options)
    assert result.proved, result.reason
    assert result.claim.kind == kind
    verdict = certkit.check((replace(model, claim=result.claim), result.proof), workers=1)
    assert verdict.accepted, verdict.reason
    return result


def rejected(result, model=None, claim=None, **changes):
    """Why the checker refuses a proof of another loop, or one that was altered."""
    pair = replace(model or result.model, claim=claim or result.claim), replace(result.proof, **changes)
    verdict = certkit.check(pair, workers=1)
    assert verdict.status == "rejected", verdict.reason
    return verdict.reason


def test_stable_under_one_runge_kutta_step_but_not_under_the_flow():
    # The next state is x + (1 - k/2) (exp(2) - 1) x, where one step has 7 for exp(2).
    proved(scalar("2*x + u", "-2.65*x", sampled(1, "rk4")))
    assert_no_claim(scalar("2*x + u", "-2.65*x", sampled(1)))
    twin = checked(scalar("2*x + u", "-2.6*x", sampled(1)))
    rejected(twin, scalar("2*x + u", "-2.65*x", sampled(1)))


def test_bounds_that_the_flow_strays_beyond_prove_nothing():
    model = scalar("sin(x) + u", "-2*x", sampled(0.5))
    result = checked(model)
    local, bounds = result.proof.local, result.proof.bounds

    def tightened(flow):
        return replace(flow, padding=tuple(1e-6 * each for each in flow.padding))

    assert confirm(model, result.claim, local, 60, bounds).proved
    assert not confirm(model, result.claim, local, 60, replace(bounds, flow=tightened(bounds.flow))).proved
    assert not confirm(model, result.claim, replace(local, flow=tightened(local.flow)), 60, bounds).proved


def spiral(turn, height, model="sampled", more=""):
    dynamics = f'dynamics = {{ x = "-0.1*x + {turn}*y", y = "-{turn}*x - 0.1*y" }}\n'
    return loop_of(
        f"states = {{ x = [-1, 1], y = [{-height}, {height}] }}\n{dynamics}{sampled(1, model)}{more}",
        "x^2 + y^2",
    )


def test_leaving_the_box_only_between_samples():
    # Each sample is half a turn later, so that samples alone would allow x up to 1.
    claim = proved(spiral("pi", 0.5))
    assert 0.245 < claim.level < 0.2501
    refuted(spiral("pi", 0.5), "boundary", level=0.6)
    twin = checked(spiral("pi", 0.9), level=0.6)
    assert "boundary" in rejected(twin, spiral("pi", 0.5))


@pytest.mark.parametrize("options", [{}, {"eps": 0.05}])
def test_a_way_whose_hull_alone_leaves_the_box_refutes_nothing(options):
    # From V <= 1.1, p turns back at 0.7. The tangents at the ends of its parabola meet beyond 1.
    plant = "states = { p = [-1, 1], v = [-30, 30] }\ninputs.u = [-90, 90]\n"
    wiring = 'dynamics = { p = "v", v = "u" }\npolicy.action = ["-p - 1.5*v"]\n'
    model = loop_of(plant + wiring + sampled(1), "p^2 + 0.01*v^2 + (p + 0.5*v)^2")
    proved(model, level=1.06, **options)
    (p, v), t = refuted(model, "boundary", level=3, **options).state, np.linspace(0, 1, 1001)
    assert np.abs(p + v * t - (p + 1.5 * v) * t**2 / 2).max() >= 1


def test_an_orbit_that_samples_take_for_an_equilibrium():
    dynamics = 'dynamics = { x = "x*(0.25 - s) + 2*pi*y", y = "y*(0.25 - s) - 2*pi*x" }\n'
    text = f'states = {{ x = [-1, 1], y = [-1, 1] }}\ndefinitions.s = "x^2 + y^2"\n{dynamics}{sampled(1)}'
    assert_no_claim(loop_of(text + "equilibrium.x = 0.5", "(x - 0.5)^2 + y^2"), timeout=10)


def test_stable_without_the_delay_only():
    def late(gain, delay):
        v = "x^2" if not delay else "(x + 0.1*u_pending1)^2 + 0.003*u_pending1^2"
        return scalar("u", f"-{gain}*x", sampled(0.1, delay=delay), v=v, limit=20)

    proved(late(12, 0))
    assert_no_claim(late(12, 1))
    twin = checked(late(3, 1))
    rejected(twin, late(12, 1))
    assert twin.volume.estimate == pytest.approx(2 * min(twin.level**0.5, 1), rel=0.01)
    assert twin.to_dict()["states"] == ["x", "u_pending1"]


def test_pending_inputs_act_from_the_oldest():
    system = scalar("u", "0.25", sampled(0.5, delay=2)).system
    parts = (
        ClosedLoop(system, system.policy.formula).evolution,
        WiredLoop(system, system.policy.formula, LoopBounds(FlowBounds(1, 1, (1.0,)))),
    )
    assert graph.evaluate([parts[0]], {system.x: [0, 1, -1]})[0].tolist() == [0.5, -1, 0.25]
    with precision(64):
        assert in_balls(parts[1].f, {system.x: vector(map(arb, [0, 1, -1]))}).astype(float).tolist() == [
            0.5,
            -1,
            0.25,
        ]


@pytest.mark.long
def test_a_disturbance_that_resonates_within_a_step():
    # Held for a whole turn, it would all but cancel. Switched twice a turn, it drives x to 0.67 of itself.
    def pushed(size):
        dynamics = 'dynamics = { x = "-x + 2*pi*y", y = "-2*pi*x - y + d" }\n'
        tables = f"disturbances.d = [{-size}, {size}]\nrequire.settle.x = 0.1\n{sampled(1)}"
        return loop_of(f"states = {{ x = [-1, 1], y = [-1, 1] }}\n{dynamics}{tables}", "x^2 + y^2")

    def reach(push):
        def slopes(t, s):
            return [-s[0] + 2 * np.pi * s[1], -2 * np.pi * s[0] - s[1] + 0.2 * push(t)]

        return np.abs(solve_ivp(slopes, (0, 8), [0, 0], max_step=0.01).y[0]).max()

    assert reach(lambda t: 1) < 0.06 < 0.1 < reach(lambda t: np.sign(np.cos(2 * np.pi * t)))
    twin = checked(pushed(0.05), "reaches-set", level=0.5)
    assert twin.final_extent[0][1] > 0.03
    assert not certkit.verification.confirm(pushed(0.2), twin.claim).proved
    rejected(twin, pushed(0.2))


def test_a_disturbance_that_is_cancelled_only_at_the_instant_that_it_is_read():
    def cancelling(model):
        plant = "states = { x = [-1, 1], y = [-1, 1] }\ninputs.u = [-9, 9]\ndisturbances.d = [-1e-6, 1e-6]\n"
        wiring = 'dynamics = { x = "u - d - x", y = "-y" }\nsensors.y = "d"\npolicy.action = ["y"]\n'
        return loop_of(plant + wiring + sampled(0.1, model), "x^2 + y^2")

    loop = cancelling("sampled").loop
    unclipped = replace(loop.parts, applied=loop.system.w)
    for rest, expected in ((loop.time.rest, 0), (loop.time.rest_between_samples, None)):
        assert graph.exact_values(graph.substitute([rest(unclipped)], {loop.x: [0, 0]})[0])[0] == expected
    plant = WiredLoop(loop.system, loop.controller, LoopBounds(FlowBounds(1, 1, (1.0, 1.0))))
    held = replace(plant.plant, held={loop.system.u: loop.system.w})
    assert not vanishes(plant.time.rest(held), loop.x, [0, 0])
    checked(cancelling("sampled"), "reaches-set")


@pytest.mark.parametrize("term", ["5*(sign(d) - 1)", "atan2(d, -1) - pi"])
def test_a_disturbance_that_crosses_a_jump_off_the_middle_of_its_range(term):
    def pushed(low):
        table = f"disturbances.d = {{ nominal = 0.02, range = [{low}, 0.03] }}\n"
        return loop_of(f'states.x = [-1, 1]\ndynamics.x = "{term} - x"\n{table}{sampled(0.1)}')

    assert_no_claim(pushed(-0.01))
    assert certkit.verify(pushed(0.01)).proved


def test_a_jump_that_is_crossed_only_between_samples():
    # From this start, x rises to 0.25 and is back at 0 after the sample.
    def excess(jump):
        dynamics = f'dynamics = {{ x = "y", y = "-2", z = "sign(x - {jump})" }}\n'
        head = "states = { x = [-1, 1], y = [-2, 2], z = [-9, 9] }\n"
        loop = loop_of(head + dynamics + sampled(1)).lyapunov_loop
        motion, start = loop.time.motion(loop.parts, FlowBounds(2, 1, (1.5, 1, 1))), np.array([[0.0, 1, 0]])
        return Bounds(loop.variables, [motion.excess])(start, start).high[0, 0]

    assert excess(3) < 0 < excess(0.2)


def test_the_statement_confines_the_extents_to_the_samples():
    # A quarter of a turn after each sample, y is at nearly the 0.5 that x had.
    model = spiral("pi", 1)
    thin = replace(
        model, certificate=certkit.Certificate(graph.quadratic_form([[1, 0], [0, 25]], model.system.x))
    )
    result = certkit.verify(thin, level=0.25)
    assert result.extent[1][1] < 0.11
    assert "their bounds hold at the samples" in result.to_dict()["statement"]


def test_settling_is_required_between_samples_too():
    system = spiral("pi", 1, more="disturbances.d = [-1, 1]\nrequire.settle.y = 0.2").system
    model = certkit.Model(system, None, certkit.Certificate(system.x[0] ** 2 + 4 * system.x[1] ** 2))
    loop = model.lyapunov_loop.within(LoopBounds(FlowBounds(3, 16, (0.01, 0.01))))
    claim = ReachesSet(0.5, 0.1, (0.0, 0.0))  # At samples |y| is under 0.16, and in between it reaches 0.3.
    at_samples, *between = (Falsifier(query) for query in requirements.settling(loop, claim))
    assert at_samples.any_violation(at_samples.samples()) is None
    assert any(each.any_violation(each.samples()) for each in between)


def test_a_schedule_that_fails_at_one_end():
    def scheduled(top):
        table = f"parameters.k = {{ nominal = 1, range = [0.5, {top}], measured = true }}\n"
        return scalar("k^2*x + u", "-2*k*x", sampled(0.1), table)

    assert_no_claim(scheduled(2.001))
    twin = checked(scheduled(1.9))
    rejected(twin, scheduled(2.001))
    assert twin.to_dict()["states"] == ["x", "k"]
    assert twin.to_dict()["extent"][1] == (0.5, 1.9)


def test_sensor_noise_and_bias_move_the_loop():
    noisy = scalar("x + u", "-3*x", sampled(0.1), 'disturbances.n = [-0.01, 0.01]\nsensors.x = "x + n"')
    assert 0.015 <= checked(noisy, "reaches-set").final_extent[0][1] < 0.018
    biased = checked(scalar("x + u", "-3*x", sampled(0.1), 'sensors.x = "x + 0.1"'))
    assert biased.claim.enclosure[0] == pytest.approx((-0.15, -0.15), abs=1e-6)


def tracking(low=-0.3, high=0.3, gain=0, tables="", time=None):
    table = (
        f'parameters.r = {{ nominal = 0, range = [{low}, {high}], measured = true }}\nequilibrium.x = "r"\n'
    )
    return scalar(
        f"{gain}*x^2 + u", "2*(r - x)", sampled(0.1) if time is None else time, table + tables, "(x - r)^2"
    )


@pytest.mark.parametrize("time", [None, "", sampled(0.1, "euler")])
def test_an_equilibrium_that_follows_its_set_point(time):
    result = checked(tracking(tables="require = { settle.x = 1e-3, initial.x = [-0.5, 0.5] }", time=time))
    assert result.final_extent[0] == pytest.approx((-0.3, 0.3), abs=2e-3)
    assert "moves as [equilibrium] does" in result.to_dict()["statement"]
    # With a load, it rests up to 0.005 from the set-point.
    loaded = tracking(gain=0.1, tables="require.settle.x = 1e-3", time=time)
    assert certkit.verify(loaded).status == "refuted"
    rejected(result, loaded)
    assert checked(tracking(gain=0.1, time=time)).claim.enclosure[0][1] > 0.0045


def test_a_set_point_outside_the_box():
    assert_no_claim(tracking(high=1.01))
    assert "inside" in rejected(checked(tracking()), tracking(high=1.01), subdivisions={})
    with pytest.raises(certkit.InputError, match="moves"):
        certkit.verify(tracking(), eps=0.1)


@pytest.mark.parametrize("end", [0, 1])
def test_an_initial_state_that_moves_out_from_a_face_of_the_box(end):
    def declared(place):
        plant = 'states = { x = [-1, 1], z = [0, 1] }\ndynamics = { x = "-x", z = "0.5 + r - z" }\n'
        tables = "parameters.r = { nominal = 0, range = [-0.2, 0.2], measured = true }\n"
        tables += f'equilibrium.z = "{place} + r"\nrequire.initial.x = [-0.01, 0.01]'
        return loop_of(plant + tables, "x^2 + 0.01*(z - 0.5 - r)^2")

    refuted(declared(end), "range")
    checked(declared(0.25))


def test_a_falsified_trim_or_flow_is_rejected():
    result = checked(tracking(gain=0.1))
    local, claim, flow = result.proof.local, result.claim, result.proof.bounds.flow
    unfitted = replace(local.trim, exponents=(), coefficients=())
    assert "equilibrium" in rejected(result, local=replace(local, trim=unfitted))
    assert "distance" in rejected(
        result, local=replace(local, trim=replace(local.trim, distance=local.radius / 2))
    )
    assert "moves" in rejected(result, local=replace(local, trim=None))
    assert "enclosure" in rejected(result, claim=replace(claim, enclosure=((-1e-3, 1e-3),)))
    assert "defined" in rejected(result, bounds=LoopBounds(replace(flow, padding=(1e-12,))))
    assert "flow" in rejected(result, local=replace(local, flow=replace(local.flow, padding=(1e-14, 1e-14))))
    assert "no bounds" in rejected(result, bounds=LoopBounds())


def test_the_verifier_confirms_no_falsified_trim():
    result = checked(tracking(gain=0.1))
    local, confirm = result.proof.local, certkit.verification.confirm
    assert confirm(result.model, result.claim, local).proved
    unfitted = replace(local.trim, exponents=(), coefficients=())
    assert not confirm(result.model, result.claim, replace(local, trim=unfitted)).proved
    assert not confirm(result.model, replace(result.claim, enclosure=((-1e-3, 1e-3),)), local).proved
    assert not confirm(
        result.model, result.claim, replace(local, flow=replace(local.flow, padding=(1e-14, 1e-14)))
    ).proved


def test_an_integrator_that_winds_out_of_its_range():
    def integrating(following):
        memory = f'memory.z = {{ range = [-0.1, 0.1], next = "{following}" }}\n'
        return scalar("u", "-2*x - z", sampled(0.1), memory, "x^2 + 0.3*x*z + z^2")

    free, held = integrating("z + 0.1*x"), integrating("clip(z + 0.1*x, -0.1, 0.1)")
    assert checked(free).level < 0.02
    saturating = checked(held, level=0.5)
    assert "boundary:1" in rejected(saturating, free, subdivisions={})


@pytest.mark.long
def test_a_final_ellipsoid_meets_what_v_alone_cannot():
    def noisy(size):
        tables = f"disturbances.d = [{-size}, {size}]\nrequire.settle.x = 0.01\n"
        text = 'states = { x = [-1, 1], y = [-1, 1] }\ndynamics = { x = "-5*x + d", y = "-y + 9*d" }\n'
        return loop_of(text + tables + sampled(0.1), "x^2 + y^2")

    result = checked(noisy(0.01), "reaches-set")
    assert result.claim.trapping_level > 0.09**2
    assert 0.002 <= result.final_extent[0][1] < 0.01
    smaller = replace(
        result.claim, final_ellipsoid=tuple(map(tuple, 4 * np.array(result.claim.final_ellipsoid)))
    )
    rejected(result, claim=smaller)
    assert not certkit.verification.confirm(result.model, smaller).proved
    assert not certkit.verify(noisy(0.051)).proved


@pytest.mark.parametrize(("order", "kink"), [(1, 0), (2, 0), (3, 0), (1, 0.5), (2, 0.5)])
def test_the_enclosure_holds_the_flow_under_any_disturbance(order, kink):
    loop, rng = DeployedLoop(0.2, 2, 0.3, kink, 2, (4, 3, 0), 0, 0, 0.5, 0, 0), np.random.default_rng(order)
    ideal, starts = loop.model().loop, rng.uniform(-0.7, 0.7, (1000, 2))
    points, enclose = (
        np.column_stack([starts, np.zeros(len(starts))]),
        partial(ideal.time.motion, ideal.parts),
    )
    ends, widths = loop.step(starts, 0, 0, rng)[0], []
    for bounds in islice(padded(enclose, order, ideal.domain.widths, ideal, points), 4):
        found = Bounds(ideal.variables, [enclose(bounds).end, enclose(bounds).excess])(points, points)
        assert (found.high[:, 2] < 0).all()
        assert ((found.low[:, :2] <= ends) & (ends <= found.high[:, :2])).all()
        widths.append((found.high - found.low)[:, 1].max())
    assert 0.19 < widths[-1] < min(widths[0], 0.45)


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6, 9, 10, 11, *long(2, 5, 7, 8)])
def test_simulation_agrees_with_the_proof_and_faults_a_higher_level(seed):
    loop = DeployedLoop.draw(seed)
    result = certkit.verify(model := loop.model())
    assert result.proved, result.reason
    assert contradiction(loop, model, result.claim, result.final_extent) is None
    assert contradiction(loop, model, replace(result.claim, level=1.5 * result.level))
