"""Periodic states, jumps, horizons and cells: each way to be wrong, with a twin that is sound."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import certkit
from certkit import graph
from certkit.graph.compiled.function import Function
from certkit.plot import plot
from tests.claims.test_traps_sampled import checked, loop_of, rejected, sampled, scalar
from tests.support.traps import assert_no_claim

ANGLE = 'states.x = { range = ["-pi", "pi"], periodic = true }\n'
MAP = 'time.model = "map"\n'


def failing(model, condition):
    result = certkit.verify(model)
    assert (result.status, result.trajectory_fails) == ("refuted", True), result.reason
    assert result.counterexample.condition == condition
    return result


def horizon(dynamics, initial, asked, time="", more="", length=1):
    text = f"states.x = [-2, 2]\ndynamics.x = '{dynamics}'\n{time}{more}"
    return loop_of(f"{text}\n[require]\ninitial.x = {initial}\nhorizon = {length}\n{asked}", None)


def inside(result, states):
    model, states = result.model, np.array(states, float)
    v = graph.evaluate([model.certificate.value], {model.system.x: states})[0][:, 0]
    return (v <= result.level) | result.claim.cells.contain(states)


def test_a_v_that_jumps_at_the_seam():
    # Round the circle for ever, yet x' < 0 all the way, so that a V which forgets the seam always falls.
    turning = f'{ANGLE}dynamics.x = "-sin(x) - 1.01"\n'
    assert_no_claim(loop_of(turning, "x"), eps=0.1)
    settling = f'{ANGLE}dynamics.x = "-sin(x - 1)"\nequilibrium.x = 1\n'
    assert checked(loop_of(settling, "(x - 1)^2")).level < (np.pi - 1) ** 2
    periodic = checked(loop_of(settling, "1 - cos(x - 1)"))
    assert periodic.volume.lower > 0.98 * 2 * np.pi
    rejected(periodic, loop_of(settling, "1 - cos(1.00001*(x - 1))"))


def test_a_policy_that_jumps_at_the_seam():
    def steered(action):
        plant = f'{ANGLE}inputs.u = [-9, 9]\ndynamics.x = "u"\nequilibrium.x = 2\n'
        return loop_of(f'{plant}policy.action = ["{action}"]\n{sampled(0.1)}', "1 - cos(x - 2)")

    # Read in its range, an angle just above -pi drives the second loop to an equilibrium of its own.
    twin, trap = steered("-sin(x - 2)"), steered("-sin(x - 2) - 2*min(x + 2, 0)*(x + 2.5)/(x - 9)*40")
    whole, part = checked(twin, enlarge=True), certkit.verify(trap, enlarge=True)
    assert whole.volume.lower > 6
    ends = Function([trap.system.x], [trap.loop.step(0)[0]]).iterate(
        starts := np.linspace(-3.14, 3.14, 999)[:, None], 500
    )
    stuck = starts[np.abs(ends[:, 0] - 2) > 1e-3]
    assert part.proved
    assert len(stuck) > 50
    assert not inside(part, stuck).any()
    rejected(whole, trap)


def test_a_plant_or_a_requirement_that_does_not_repeat_is_refused():
    for tables in (
        'dynamics.x = "-x"',
        'dynamics.x = "-sin(1.0001*x)"',
        'dynamics.x = "-sin(x)"\nrequire.always = "x <= 1"',
    ):
        with pytest.raises(certkit.InputError, match="periodic"):
            certkit.parse_system(ANGLE + tables)


def pendulum(time, require=""):
    plant = f'{ANGLE}states.y = [-6, 6]\ninputs.u = [-4, 4]\ndynamics = {{ x = "y", y = "sin(x) + u" }}\n'
    return loop_of(f'{plant}policy.action = ["-3*sin(x) - 2*y"]\n{time}{require}', "2*x^2 + x*y + y^2")


@pytest.fixture(
    scope="module", params=["", sampled(0.1), sampled(0.1, "euler")], ids=["flow", "held", "euler"]
)
def swing_up(request):
    return checked(pendulum(request.param), enlarge=True)


def test_the_saddle_at_the_bottom_stays_outside_the_region(swing_up):
    assert swing_up.volume.estimate >= swing_up.volume.lower > 0.9 * 24 * np.pi
    assert not inside(swing_up, [[np.pi, 0], [-np.pi, 0]]).any()
    assert inside(swing_up, [[np.pi, 2], [-np.pi, -2]]).all()
    loop, states = swing_up.model.loop, np.vstack(swing_up.claim.cells.boxes)
    runs = Function([loop.x], [loop.step(0.05)[0]]).iterate(states, 800, every=1)
    assert np.abs(runs[:, -1]).max() < 1e-3
    assert np.abs(runs[..., 1]).max() <= 6
    assert inside(swing_up, loop.domain.sample(20_000, np.random.default_rng(0))).mean() == pytest.approx(
        swing_up.volume.estimate / loop.domain.volume, abs=0.01
    )


def test_falsified_cells_are_rejected_and_not_confirmed():
    swing_up = checked(pendulum(sampled(0.1, "euler")), enlarge=True)
    cells, proof = swing_up.claim.cells, swing_up.proof

    def confirmed(claim):
        confirm = certkit.verification.confirm
        return confirm(swing_up.model, claim, proof.local, 60, proof.bounds, proof.journeys).proved

    everywhere = np.where(cells.ranks > 0, cells.ranks, cells.ranks.max() + 1).astype("<u4").tobytes()
    (turn, (low, high)) = cells.root
    for forged in (replace(cells, packed_ranks=everywhere), replace(cells, root=(turn, (low, high + 1)))):
        assert "cells" in rejected(swing_up, claim=replace(swing_up.claim, cells=forged))
        assert not confirmed(replace(swing_up.claim, cells=forged))
    assert "beyond the box" in rejected(swing_up, claim=replace(swing_up.claim, cells=forged))
    assert "cells" in rejected(swing_up, journeys={})
    assert confirmed(swing_up.claim)


def test_cells_do_not_vouch_for_each_other():
    # Beyond 0.5, states go to a second equilibrium at 0.75, and so stay among cells for ever.
    result = checked(
        loop_of(f'states.x = [-1, 1]\ndynamics.x = "x - x*(x - 0.5)*(x - 0.75)/4"\n{MAP}'),
        level=0.01,
        enlarge=True,
    )
    assert inside(result, [[-0.9], [0.45], [0.5], [0.75]]).tolist() == [True, True, False, False]
    cells = result.claim.cells
    alike = replace(cells, packed_ranks=np.where(cells.ranks > 0, cells.ranks, 10**6).astype("<u4").tobytes())
    whole = replace(cells, cuts=bytes([0]), packed_ranks=np.ones(1, "<u4").tobytes())
    for forged in (alike, whole):
        claim = replace(result.claim, cells=forged)
        assert "cells" in rejected(result, claim=claim)
        assert not certkit.verification.confirm(
            result.model, claim, result.proof.local, journeys=result.proof.journeys
        ).proved


def test_an_initial_set_is_followed_into_a_region_that_misses_it():
    def starting(speeds):
        return pendulum(sampled(0.1), f"require.initial = {{ x = [3, 3.3], y = {speeds} }}")

    result = checked(starting([1, 2]))
    assert "initial" in result.proof.journeys
    assert "initial" in rejected(result, journeys={})
    assert "initial" in rejected(result, starting([-1, 2]))
    assert failing(starting([-1, 2]), "initial").counterexample.state == pytest.approx((np.pi, 0), abs=1e-9)


def test_an_initial_set_that_leaves_the_box_on_its_way():
    def overshooting(top):
        plant = 'states = { x = [-1, 1], y = [-3, 3] }\ndynamics = { x = "y", y = "-x - y" }\n'
        return loop_of(f"{plant}require.initial.y = [1.5, {top}]", "x^2 + x*y + y^2")

    checked(overshooting(1.8))  # The peak of x is 0.546 times the start.
    assert failing(overshooting(1.85), "box").counterexample.state[1] > 1.83


@pytest.mark.parametrize("asked", ["", "require = { initial.x = [0.25, 0.25], horizon = 3 }"])
def test_a_tie_between_actions_of_which_one_is_fatal(asked):
    def tied(push):
        # Only at exactly 0.25 is the sign zero.
        return scalar("x/2 + u", f"{push}*(1 - abs(sign(x - 0.25)))", MAP, asked)

    kind, options = ("safe", {}) if asked else ("asymptotic", {"level": 0.5})
    twin = checked(tied(0.05), kind, **options)
    assert_no_claim(tied(3), **options)
    rejected(twin, tied(3))


@pytest.mark.parametrize("fatal", [0, 1])
def test_either_side_of_a_tie_is_covered(fatal):
    system = certkit.parse_system(
        f'states.x = [-2, 2]\ninputs.u = [-9, 9]\ndynamics.x = "u"\n{MAP}'
        "require = { initial.x = [0.25, 0.25], horizon = 1 }"
    )

    def choosing(push):
        return certkit.Model(system, graph.where(system.x - 0.25, *np.roll([push, 0.0], fatal)), None)

    twin = checked(choosing(1.0), "safe")
    assert not certkit.verify(choosing(3.0)).proved
    rejected(twin, choosing(3.0))


def test_a_loop_that_chatters_does_not_converge():
    relay = checked(scalar("0.5*x + u", "-0.1*sign(x)", MAP), "reaches-set")
    assert relay.final_extent[0][1] >= 0.1
    smooth = checked(scalar("0.5*x + u", "0", MAP))
    assert not certkit.verification.confirm(relay.model, smooth.claim, smooth.proof.local).proved
    tiny = scalar("0.5*x + u", "-1e-9*(sign(x - 1e-9) + 1)", MAP)
    assert not certkit.verification.confirm(tiny, smooth.claim, smooth.proof.local).proved
    assert "continuous" in rejected(smooth, tiny, subdivisions={})
    assert_no_claim(scalar("u", "-sign(x)", ""))


def spinning(asked, length=2):
    plant = 'states = { x = [-2, 2], y = [-2, 2] }\ndynamics = { x = "pi*y", y = "-pi*x" }\n'
    return loop_of(f"{plant}{sampled(1)}[require]\ninitial.x = [0.9, 1]\nhorizon = {length}\n{asked}", None)


def test_a_violation_between_two_samples():
    # At every sample y is 0.
    twin = checked(spinning('always = "abs(y) <= 1.05"'), "safe")
    trap = spinning('always = "abs(y) <= 0.98"')
    example = failing(trap, "always").counterexample
    assert abs(example.state[0] * np.sin(np.pi * example.time)) > 0.98
    assert "always" in rejected(twin, trap)


def test_leaving_the_box_between_two_samples_of_a_horizon():
    twin = checked(spinning(""), "safe")
    trap = loop_of(twin.model.system.text.replace("y = [-2, 2]", "y = [-0.95, 2]"), None)
    failing(trap, "box")
    assert "box" in rejected(twin, trap)


@pytest.mark.long
def test_always_for_ever_limits_the_region_between_samples_too():
    def limited(bound):
        plant = (
            'states = { x = [-2, 2], y = [-2, 2] }\ndynamics = { x = "pi*y - x/10", y = "-pi*x - y/10" }\n'
        )
        return loop_of(f'{plant}{sampled(1)}require.always = "y <= {bound} or x >= 5"', "x^2 + y^2")

    result = checked(limited(0.5), level=0.2)
    assert_no_claim(limited(0.5), level=0.26)
    assert "y <= 0.5" in result.to_dict()["statement"]
    assert "always" in rejected(result, limited(0.3))


@pytest.mark.parametrize("time", ["", sampled(0.25), sampled(0.25, "rk4")])
def test_a_thin_set_of_bad_starts(time):
    def bumped(height):
        push = f"-x + {height}*max(0, 1 - abs(p - 0.3217)/1e-6)"
        more = "parameters.p = { nominal = 0, range = [0, 1] }"
        return horizon(push, [0, 0.5], 'finally = "x <= 0.6"', time, more)

    twin = checked(bumped(0.5), "safe")
    assert failing(bumped(1.5), "finally").counterexample.uncertain[0] == pytest.approx(0.3217, abs=1e-6)
    assert "finally" in rejected(twin, bumped(1.5))


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("t < 0.5 or x >= 0.49", True),
        ("t < 0.25 or x >= 0.49", False),
        ("t <= 0.25 or x >= 0.49", True),
        ("t >= 0.5 or x <= 0.3", True),
        ("t > 0.5 or x <= 0.3", False),
        ("t < 1 or x <= 0.9", False),
        ("x <= t + 0.02 and not x < t - 0.01", True),
        ("x <= 0.9*t + 0.02", False),
    ],
)
def test_deadlines_fall_exactly_on_samples(condition, holds):
    def asking(text):
        return horizon("1", [0, 0.01], f'always = "{text}"', sampled(0.25, "euler"))

    if holds:
        checked(asking(condition), "safe")
    else:
        failing(asking(condition), "always")
        rejected(checked(asking("x <= 2"), "safe"), asking(condition))


def test_a_horizon_under_a_disturbance_a_delay_and_a_limit_on_the_input():
    def late(limit, delay=1):
        more = 'inputs.u = [-9, 9]\ndisturbances.d = [-0.1, 0.1]\npolicy.action = ["-2*x"]'
        return horizon("u + d", [0.9, 1], f'always = "abs(u) <= {limit}"', sampled(0.1, delay=delay), more)

    twin = checked(late(2.1), "safe")
    # The second command is read after a sample with no input, in which d has moved x to 1.01.
    assert failing(late(2.01), "always").counterexample.time == pytest.approx(0.2)
    rejected(twin, late(2.01))
    checked(late(2.01, delay=0), "safe")


def test_a_length_may_be_zero_in_a_condition():
    plant = 'states = { x = [-2, 2], y = [-2, 2] }\ndynamics = { x = "-x", y = "-y" }\n'
    asked = (
        '[require]\ninitial = {{ x = [-1, 1], y = [-1, 1] }}\nhorizon = 1\nfinally = "sqrt(x^2 + y^2) <= {}"'
    )
    checked(loop_of(plant + asked.format(0.53), None), "safe")
    failing(loop_of(plant + asked.format(0.51), None), "finally")


def test_a_claim_of_the_wrong_kind_for_its_system_is_rejected():
    safe = checked(horizon("-x", [0, 1], ""), "safe")
    stable = checked(loop_of('states.x = [-2, 2]\ndynamics.x = "-x"'))
    assert "horizon" in rejected(
        safe, replace(safe.model, system=stable.model.system, certificate=stable.model.certificate)
    )
    assert "horizon" in rejected(stable, replace(stable.model, system=safe.model.system))
    assert "initial set" in rejected(safe, journeys={})
    assert "hole" in rejected(safe, subdivisions={})
    longer = replace(safe.proof.journeys["initial"], period=safe.proof.journeys["initial"].period * 7 / 5)
    assert "period" in rejected(safe, journeys={"initial": longer})
    assert certkit.check((replace(safe.model, claim=safe.claim), safe.proof), arb=True).accepted


def test_a_false_requirement_is_refuted_with_its_trajectory_drawn():
    result = failing(horizon("x^2", [0.4, 0.6], 'finally = "x <= 1.4"'), "finally")
    (start,) = result.counterexample.state
    truth = solve_ivp(lambda t, x: x**2, (0, 1), [start], rtol=1e-9).y[0, -1]
    (axes,) = plot(result).subfigs[0].axes
    (drawn,) = (line for line in axes.lines if line.get_linewidth() == 1.6)
    assert truth > 1.4
    assert (drawn.get_ydata()[0], drawn.get_ydata()[-1]) == pytest.approx((start, truth), rel=1e-3)
