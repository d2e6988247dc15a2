"""V's slope along a step stands in for its change, where V has kinks."""

from dataclasses import replace

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.checker.discharge import examine
from certkit.checker.doubles import Doubles
from certkit.checker.replay import Replay
from certkit.checker.schedule import Schedule
from certkit.checker.taylor import Enclosure
from certkit.claims import hypotheses
from certkit.native.backend import NativeBackend
from certkit.query import Clock
from certkit.verification import confirm
from tests.claims.test_traps_sampled import checked, loop_of, rejected

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

KINKED = "abs(x + 0.3*y) + abs(y - 0.2*x) + abs(z + 0.1*x)"


def creeping(extra="0"):
    states = "states = { x = [-1, 1], y = [-1, 1], z = [-1, 1] }\n"
    dynamics = f'dynamics = {{ x = "0.2*y - x + {extra}", y = "-y - 0.1*sin(z)", z = "-z" }}\n'
    return loop_of(states + dynamics + 'time = { model = "euler", sample_time = 0.001 }', KINKED)


def holds(query):
    return NativeBackend().search(query, query.upper, 0.0, Clock())


def test_it_takes_far_fewer_boxes_in_the_verifier_and_in_the_checker():
    query = hypotheses.decrease_between(creeping().lyapunov_loop, 0.2, 0.5)
    short, plain = holds(query), holds(replace(query, stand_in=None))
    assert short.level == plain.level == 0.5
    assert 20 * short.boxes < plain.boxes
    result = checked(creeping(), level=0.5)
    verdict = certkit.check((replace(result.model, claim=result.claim), result.proof), workers=1)
    assert verdict.boxes < plain.boxes / 5
    rejected(result, creeping("3*max(0, 1 - 100*abs(x - 0.3))"))


@pytest.mark.parametrize("ridge", [0.12, 0.2, 0.28])
def test_a_step_over_a_cliff_of_v(ridge):
    # V's slope is 1 at both ends of a step from 0.3 to 0.1, but a cliff on the way undoes that gain.
    def with_drop(size):
        v = f"abs(x) - {size}*clip((x - {ridge})*100, 0, 1) + {size}*clip((x - 0.31)*100, 0, 1)"
        return loop_of('states.x = [-1, 1]\ndynamics.x = "x/3"\ntime.model = "map"', v)

    trap, twin = with_drop(0.21), checked(with_drop(0.01), level=0.9)
    query = hypotheses.decrease_between(trap.lyapunov_loop, 0.05, 0.9)
    near = np.array([[0.295, 0.305]])
    assert holds(replace(query, box=replace(query.box, outer=near, inner=near))).level < 0.9
    assert not confirm(trap, twin.claim, twin.proof.local).proved
    covers = Replay(replace(trap, claim=twin.claim), twin.proof).covers
    (decrease,) = (each for each in covers if each.name == "decrease")
    wide = replace(decrease._stand_in.condition, where=(graph.constant(-1.0),))
    schedule = Schedule(Doubles(), wide.variables, [*wide.where, wide.goal])
    assert not examine(wide, Enclosure(schedule, *near.T[..., None])).shown.any()
    rejected(twin, trap)


def test_a_jump_of_v_on_the_way_is_not_passed_over():
    v = "abs(x) - 0.5*(1 + sign(x - 0.2))"
    query = hypotheses.decrease_between(
        loop_of('states.x = [-1, 1]\ndynamics.x = "x/3"\ntime.model = "map"', v).lyapunov_loop, -9, 9
    )
    near = np.array([[0.295, 0.305]])
    assert holds(replace(query, box=replace(query.box, outer=near, inner=near))).level < 0


def test_it_is_dropped_with_its_goal():
    query = hypotheses.decrease_between(creeping().lyapunov_loop, 0.2, 0.5)
    assert query.bound_on_goal is not None
    assert replace(query, goal=query.goal + 1).bound_on_goal is None
