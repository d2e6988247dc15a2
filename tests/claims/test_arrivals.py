"""The trusted steps alone. Through `verify`, a simulation would refute these loops first."""

from dataclasses import replace

import numpy as np
import pytest

from certkit.claims import asymptotic
from certkit.claims.following.arrivals import Arrivals
from certkit.graph.compiled.threads import run_each
from certkit.native.backend import NativeBackend
from certkit.native.bounds import Bounds
from certkit.query import Clock
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import LoopBounds
from tests.claims.test_traps_following import ANGLE, MAP, horizon
from tests.claims.test_traps_sampled import checked, loop_of, rejected, sampled, scalar, tracking


def thrown(top=2, always=2):
    """It rises by 0.25 and is back at 0 after its one sample."""
    plant = f'states = {{ x = [-1, {top}], y = [-2, 2] }}\ndynamics = {{ x = "y", y = "-2" }}\n{sampled(1)}'
    return loop_of(f'{plant}[require]\ninitial.y = [0.99, 1]\nhorizon = 1\nalways = "x <= {always}"', None)


def halved(end):
    """An angle past pi is read as one near -pi, and sent the other way."""
    plant = f'{ANGLE}inputs.u = [-9, 9]\ndynamics.x = "x + u"\npolicy.action = ["-x/2"]\n{MAP}'
    return loop_of(
        f'{plant}[require]\ninitial.x = [3.1, {end}]\nhorizon = 1\nfinally = "sin(x) >= 0.9"', None
    )


def pushed(size):
    return horizon(
        "d", [0, 0.01], 'finally = "x <= 0.1"', sampled(0.5, "euler"), f"disturbances.d = [-{size}, {size}]"
    )


@pytest.mark.parametrize(
    ("twin", "trap"),
    [
        (lambda: thrown(), lambda: thrown(always=0.2)),
        (lambda: thrown(), lambda: thrown(top=0.2)),
        (lambda: halved(3.14), lambda: halved(3.15)),
        (lambda: pushed(0.05), lambda: pushed(0.2)),
    ],
    ids=["always", "box", "seam", "disturbance"],
)
def test_no_box_arrives_that_holds_a_failure(twin, trap):
    result = checked(twin(), "safe")
    bounds = result.proof.journeys["initial"]

    def arrives(model):
        record = Arrivals.to_the_horizon(model.loop)
        record.prepare(bounds, np.empty(0))
        return record.follow(record.tree.cells, np.array([9]), run_each).arrived.all()

    assert arrives(twin())
    assert not arrives(trap())
    rejected(result, trap())


def test_slopes_say_nothing_of_a_jump_in_the_ellipsoid():
    smooth = checked(scalar("0.5*x + u", "0", MAP))

    def failing(action):
        loop, local = scalar("0.5*x + u", action, MAP).lyapunov_loop, smooth.proof.local
        queries = asymptotic.contraction(loop, smooth.claim.target(loop, local), local)
        return [each.name for each in queries if NativeBackend().search(each, 1.0, 0.0, Clock()).level < 1]

    assert not failing("0.1*(sign(x - 0.9) + 1)")
    assert "contraction:continuous" in failing("0.1*(sign(x - 1e-9) + 1)")


def test_an_equilibrium_must_lie_well_inside_the_ellipsoid():
    result = checked(tracking(gain=0.1))
    loop, local = result.model.lyapunov_loop.within(result.proof.bounds), result.proof.local
    far = replace(local, trim=replace(local.trim, distance=local.radius / 4))
    assert result.claim.unmet_premise(loop, local) is None
    assert "no equilibrium" in (result.claim.unmet_premise(loop, far) or "")


def test_rounding_widens_the_next_state():
    model, point = scalar("0.5*x + u", "-0.25*x", MAP), np.array([[1.0]])
    loop = ClosedLoop(model.system, model.controller, LoopBounds(rounding=(0.125,)))
    found = Bounds(loop.variables, [loop.motion.end])(point, point)
    assert (found.low[0, 0], found.high[0, 0]) == pytest.approx((0.125, 0.375))
