"""Whole proofs of loops with many states: traps and twins, falsified certificates, and volumes."""

import math
import zlib
from dataclasses import replace

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.claims import asymptotic, hypotheses
from certkit.graph.compiled.function import Function
from certkit.graph.compiled.threads import run_each
from certkit.native.backend import NativeBackend
from certkit.native.checkpoint import Checkpoints
from certkit.native.lifted import ladder
from certkit.query import CUT, Clock, Quantities
from certkit.runner import cluster
from certkit.search import sampling
from certkit.search.many_states import curvature
from certkit.store.certificate_file import certificate_text
from certkit.training.linear import linearise
from certkit.verification import confirm
from certkit.volume import measure
from soundness.large_loops import LargeLoop, judge
from tests.claims.test_traps_sampled import checked, rejected
from tests.support import long


def chain(n, first="-x0", time="", box=2, metric=None, more=""):
    rows = [first, *(f"0.3*x{k - 1} - x{k}" for k in range(1, n))]
    text = "".join(f'states.x{k} = [{-box}, {box}]\ndynamics.x{k} = "{row}"\n' for k, row in enumerate(rows))
    system = certkit.parse_system(text + time + more)
    return certkit.Model(
        system, None, certkit.quadratic(system.x, np.eye(n) if metric is None else metric, 0)
    )


@pytest.mark.parametrize("seed", [4, *long(1, 14)])
def test_a_planted_violation_and_its_twin(seed):
    assert judge(LargeLoop.draw(seed)) == (None, True)


@pytest.fixture(scope="module")
def quadrotor():
    return checked(linearise(certkit.load_system("quadrotor")).lqr(np.eye(12), np.eye(4)).model, level=0.15)


def test_simulation_agrees_with_the_quadrotors_proof(quadrotor):

    loop, rng = quadrotor.model.lyapunov_loop, np.random.default_rng(0)
    starts = sampling.from_ball(sampling.on_sphere(12, 200, rng), curvature(loop, np.zeros(12)) / 0.15)
    runs = Function([loop.x], [loop.step(0.004)[0]]).iterate(starts, 4000, every=20)
    values = graph.evaluate([loop.v], {loop.x: runs})[0][..., 0]
    assert (np.diff(values) < 0).all()
    assert values[:, -1].max() < 1e-9
    assert (np.abs(runs) <= np.array(quadrotor.extent)[:, 1]).all()


def test_a_stored_tree_spares_the_checker_its_search(quadrotor, tmp_path):
    pair = replace(quadrotor.model, claim=quadrotor.claim), quadrotor.proof
    (tmp_path / "proof.json").write_text(certificate_text(*pair))
    leaves = sum((tree.boxes + 1) // 2 for tree in quadrotor.proof.subdivisions.values())
    assert quadrotor.proof.subdivisions["decrease"].boxes > 9
    assert (
        certkit.check(tmp_path / "proof.json", workers=1).boxes
        == certkit.check(pair, workers=1).boxes
        <= leaves + 3
    )


def test_a_falsified_tree_or_level_is_rejected(quadrotor):
    trees = quadrotor.proof.subdivisions
    tree, cuts = trees["decrease"], np.frombuffer(zlib.decompress(b"".join(trees["decrease"].packed)), CUT)

    def why(cuts=cuts, **changes):
        forged = replace(tree, packed=(zlib.compress(cuts.tobytes()),), boxes=len(cuts), **changes)
        return rejected(quadrotor, subdivisions=trees | {"decrease": forged})

    assert "hole" in why(cuts[:-1])
    assert "goes on" in why(np.append(cuts, cuts[-1:]))
    assert "unknown quantity" in why(quantities=None)
    assert "do not fit" in why(quantities=Quantities(((0.0,),), tree.quantities.values))
    assert "no number" in why(np.array([(k, math.nan) for k in cuts["quantity"]], CUT))
    assert "goes on" in why(method="halving")
    assert "violated" in rejected(quadrotor, claim=replace(quadrotor.claim, level=3.0))


def test_a_tree_of_the_wrong_quantities_proves_nothing_false():
    twin, trap = chain(7, "x0*(x0^2/1.21 - 1)"), chain(7, "x0*(x0^2/0.81 - 1)")
    result = checked(twin, level=1.0)
    cuts = np.array([(0, 0.5), (-1, 0), (1, -0.5), (-1, 0), (-1, 0)], CUT)
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 7))
    for values in (
        [points[:, 0], -points[:, 0]],
        [-points[:, 0], points[:, 0]],
        [np.ones(8), points[:, 0] ** 5],
    ):
        named = Quantities(*(tuple(map(tuple, np.array(each).tolist())) for each in (points, values)))
        tree = replace(
            result.proof.subdivisions["decrease"], packed=(zlib.compress(cuts.tobytes()),), boxes=5
        )
        trees = result.proof.subdivisions | {"decrease": replace(tree, quantities=named)}
        for side in ("max(x0, 0)", "min(x0, 0)"):
            assert "decrease" in rejected(result, chain(7, f"{side}^3/0.81 - x0"), subdivisions=trees)
    assert not confirm(trap, result.claim, result.proof.local).proved


@pytest.mark.parametrize("time", ["", 'time = { model = "euler", sample_time = 0.25 }\n'])
def test_contraction_is_asked_in_every_direction_on_all_of_the_ellipsoid(time):
    result = checked(chain(8, time=time), level=1.0)
    local = result.proof.local
    assert (local.basis, local.exponents) == ((), ())
    # Both are stable, and V falls everywhere but within a hundredth of the ellipsoid.
    near = f"x0*(2*max(0, 1 - abs(x0)/{local.radius / 100}) - 1)"
    for trap, argument in ((chain(8, near, time), local), (result.model, replace(local, rate=0.9))):
        assert not confirm(trap, result.claim, argument).proved
        loop = trap.lyapunov_loop
        (query,) = asymptotic.contraction(loop, result.claim.target(loop, argument), argument)
        assert NativeBackend().search(query, query.upper, 0.0, Clock()).level < query.upper
        assert "contraction" in rejected(result, trap, local=argument)


def test_a_second_equilibrium_in_the_inner_set():
    result = checked(chain(8), level=1.0)
    between = (result.proof.local.radius * math.sqrt(result.claim.trapping_level)) ** 0.5
    trap = chain(8, f"x0*(2*max(0, 1 - abs(x0/{between} - 1)*9) - 1)")
    assert not confirm(trap, result.claim, result.proof.local).proved
    assert "inner" in rejected(result, trap)


def test_the_level_stops_where_the_flow_leaves_the_box():
    # On the face x0 = 2, it does so from x3 = 1 on.
    result = checked(chain(9, "2*x3 - x0", metric=np.diag([1, 1, 1, 4, *[1] * 5])))
    assert result.counterexample.condition == "boundary"
    assert 7.98 < result.level < 8


def test_an_uncertain_parameter_and_a_disturbance():
    def uncertain(top):
        return chain(8, "(k - 1)*x0", more=f"parameters.k = {{ nominal = 0, range = [0, {top}] }}")

    twin = checked(uncertain(0.9), level=1.0)
    assert not certkit.verify(uncertain(1.01), level=1.0).proved
    rejected(twin, uncertain(1.01))
    disturbed = checked(chain(8, "d - x0", more="disturbances.d = [-0.1, 0.1]"), "reaches-set", level=1.0)
    assert 0.1 <= disturbed.final_extent[0][1] < 0.13


def test_a_required_initial_set():
    def starting(size):
        return chain(10, more="".join(f"require.initial.x{k} = [{-size}, {size}]\n" for k in range(10)))

    assert "initial" in rejected(checked(starting(0.3), level=1.0), starting(0.32))


def test_fifty_states():
    result = checked(chain(50, "sin(x49) - x49 - x0"), level=1.0)
    assert result.volume.lower == pytest.approx(math.pi**25 / math.factorial(25), rel=1e-4)
    assert np.array(result.extent) == pytest.approx(np.tile([-1, 1], (50, 1)), rel=1e-5)


@pytest.mark.parametrize("level", [0.5, 1.5, 3.0, 5.0, 9.0])
def test_the_proved_volume_is_below_a_sampled_one(level):
    factor = np.eye(7) + 0.1 * np.random.default_rng(0).standard_normal((7, 7))
    loop = chain(7, box=1, metric=factor.T @ factor * 0.8).lyapunov_loop
    volume, extent = measure(loop, level, 1000)
    states = loop.domain.sample(1_000_000, np.random.default_rng(1))
    inside = states[graph.evaluate([loop.v], {loop.x: states})[0][:, 0] <= level]
    sampled, error = 2**7 * np.array([len(inside), 4 * len(inside) ** 0.5]) / len(states)
    assert 0.25 * sampled < volume.lower <= sampled + error
    assert volume.estimate == pytest.approx(sampled, abs=error + 0.02 * sampled)
    assert ((np.array(extent)[:, 0] <= inside) & (inside <= np.array(extent)[:, 1])).all()


def test_a_v_that_is_not_quadratic_is_measured_between_its_own_ellipsoids():
    model, ball = chain(9), math.pi**4.5 / math.gamma(5.5)
    square = graph.dot(model.system.x, model.system.x)
    steep, flat = square + model.system.x[0] ** 4, square - 0.1 * model.system.x[0] ** 4
    (volume, _), (_, extent) = (
        measure(replace(model, certificate=certkit.Certificate(v)).lyapunov_loop, 1.0, 1000)
        for v in (steep, flat)
    )
    assert 0.05 * ball < volume.lower < volume.estimate < ball
    assert extent[0][1] > 1.06


def searched(quadrotor, runner=run_each, files=None):
    query = hypotheses.decrease_between(quadrotor.model.lyapunov_loop, 0.01, 0.15)
    return NativeBackend(runner, files).search(query, query.upper, 0.0, Clock())


def test_threads_a_cluster_and_a_resumed_search_give_the_same_tree(
    quadrotor, scheduler, tmp_path, monkeypatch
):
    whole, rounds = searched(quadrotor), []
    with cluster(scheduler.scheduler_address) as runner:
        assert searched(quadrotor, runner).subdivision.boxes == whole.subdivision.boxes

    def interrupted(job, tasks, deadline):
        rounds.append(len(tasks))
        if len(rounds) == 4:
            raise KeyboardInterrupt
        return run_each(job, tasks, deadline)

    monkeypatch.setattr(ladder, "SECONDS_WORTH_SAVING", 0.0)
    monkeypatch.setenv("CERTKIT_THREADS", "1")
    with pytest.raises(KeyboardInterrupt):
        searched(quadrotor, interrupted, Checkpoints(tmp_path))
    assert searched(quadrotor, interrupted, Checkpoints(tmp_path, resume=True)) == whole
    assert rounds[4] > 1
