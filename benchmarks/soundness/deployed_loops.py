"""Seeded sampled loops, each with some of delay, noise, a disturbance, memory, a kink and a set-point.

Each is large enough to limit the region. The judge is a simulation that is written out here in numpy, and
shares nothing with certkit but V. The level is the largest that is proved, so whatever a proof leaves out
shows on the region's edge, or on that of its final set.
"""

from dataclasses import dataclass, replace

import numpy as np

import certkit
from certkit import graph
from certkit.search.equilibria import find_equilibria

SUBSTEPS, STARTS, LONG_RUN = 24, 4000, 400


@dataclass(frozen=True)
class DeployedLoop:
    """a' = b, b' = gravity sin(a) - drag b - kink |b| + u + d. The controller holds a at the set-point r."""

    h: float
    gravity: float
    drag: float
    kink: float
    limit: float
    gains: tuple[float, float, float]
    delay: int
    noise: float
    push: float
    spread: float  # Of gravity, which the controller does not know.
    set_point: float

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng(seed)
        has = dict(
            zip(
                ["kink", "memory", "delay", "noise", "push", "spread", "set"],
                (rng.random(7) < 0.35).tolist(),
                strict=True,
            )
        )
        has["delay"] &= not has["memory"]
        has["spread"] &= not has["set"]
        values = np.round(rng.uniform(0.5, 1, 11), 3).tolist()
        return cls(
            h=round(0.12 * values[0], 3),
            gravity=2 * values[1],
            drag=0.5 * values[2],
            kink=0.2 * values[3] * has["kink"],
            limit=2.5 * values[4],
            gains=(6 * values[5] + 2, 2 * values[6] + 2, 3.0 * has["memory"]),
            delay=int(has["delay"]),
            noise=0.01 * values[7] * has["noise"],
            push=0.05 * values[8] * has["push"],
            spread=0.2 * values[9] * has["spread"],
            set_point=0.15 * values[10] * has["set"],
        )

    @property
    def ranges(self):
        """Of the parameters, and then of the disturbances."""
        return {"g": self.spread, "r": self.set_point, "n": self.noise, "d": self.push}

    def model(self):
        lines = ["states = { a = [-1, 1], b = [-1.5, 1.5] }", f"inputs.u = [{-self.limit}, {self.limit}]"]
        for name, size in self.ranges.items():
            table = "parameters" if name in "gr" or not size else "disturbances"
            entry = f"{{ nominal = 0, range = [{-size}, {size}]{', measured = true' * (name == 'r')} }}"
            lines.append(f"{table}.{name} = {entry if size else 0}")
        (ka, kb, kz), balance = self.gains, f"-{self.gravity}*sin(r)"
        lines += [
            'dynamics.a = "b"',
            f'dynamics.b = "({self.gravity} + g)*sin(a) - {self.drag}*b'
            + f" - {self.kink}*abs(b)" * bool(self.kink)
            + ' + u + d"',
            'sensors.a = "a + n"',
            f'equilibrium = {{ a = "r", u = "{balance}" }}',
            f'time = {{ model = "sampled", sample_time = {self.h}, delay = {self.delay} }}',
            f'policy.action = ["{balance} - {ka}*(a - r) - {kb}*b{f" - {kz}*z" * bool(kz)}"]',
            *[f'memory.z = {{ range = [-1, 1], next = "z + {self.h}*(a - r)" }}'] * bool(kz),
        ]
        model = certkit.load_model(None, certkit.parse_system("\n".join(lines)))
        system, (rest,) = model.system, find_equilibria(model.loop, model.system.equilibrium_state[None])
        matrix = system.time.lyapunov_matrix(rest.jacobian, np.diag(1 / system.domain.half_widths))
        return replace(model, certificate=certkit.quadratic(system.x, matrix, system.rest_state))

    def step(self, states, g, r, rng):
        """The next states, and whether each run kept to the box. Noise and pushes are mostly extreme."""
        (ka, kb, kz), (a, b, *others), count = self.gains, states.T, len(states)
        read = a + self.noise * rng.choice([-1, 1], count)
        command = -self.gravity * np.sin(r) - ka * (read - r) - kb * b - (kz * others[0] if kz else 0)
        command = np.clip(command, -self.limit, self.limit)
        u = others[-1] if self.delay else command
        memory = [others[0] + self.h * (read - r)] if kz else []
        sign, switch = rng.choice([-1, 1], count), rng.integers(2 * SUBSTEPS, size=count)
        y, h, inside = np.array([a, b]), self.h / SUBSTEPS, np.ones(count, bool)
        for substep in range(SUBSTEPS):
            forcing = u + self.push * np.where(substep < switch, sign, -sign)

            def slope(y, forcing=forcing):
                drag = self.drag * y[1] + self.kink * np.abs(y[1])
                return np.array([y[1], (self.gravity + g) * np.sin(y[0]) - drag + forcing])

            y = y + h * slope(y + h / 2 * slope(y + h / 3 * slope(y + h / 4 * slope(y))))
            inside &= (np.abs(y[0]) <= 1) & (np.abs(y[1]) <= 1.5)
        inside &= np.all(np.abs(memory) <= 1, axis=0)
        return np.column_stack([*y, *memory, *[command] * self.delay]), inside


def contradiction(loop, model, claim, final_extent=None):
    """What simulation shows to be wrong with the claim, if anything."""
    rng, system = np.random.default_rng(0), model.system
    g, r = (size * np.clip(rng.uniform(-3, 3, STARTS), -1, 1) for size in (loop.spread, loop.set_point))
    columns = {"g": g, "r": r, "n": 0 * g, "d": 0 * g}
    w = (
        {system.w: np.column_stack([columns[axis.name] for axis in system.uncertain])}
        if system.uncertain
        else {}
    )

    def v(states):
        return graph.evaluate([model.certificate.value], {system.x: states, **w})[0][:, 0]

    centres = graph.evaluate(
        [system.rest_state + 0 * system.x], {system.x: np.zeros((STARTS, system.x.size)), **w}
    )[0]
    for top in (claim.trapping_level, claim.level):
        starts = centres + rng.standard_normal(centres.shape) * system.domain.half_widths
        for _ in range(3):  # Those that pass a face are put on it, and all are then drawn to the level.
            starts = centres + (starts - centres) * np.sqrt(top * (1 - 1e-9) / v(starts))[:, None]
            starts = system.domain.clip(starts)
        (following, inside), counts = loop.step(starts, g, r, rng), v(starts) <= top
        if not inside[counts].all():
            return "a run leaves the box"
        if (v(following) > top)[counts].any():
            return f"a run leaves the level {top:g}"
    if final_extent is not None:
        states, g, r = starts[counts][:50], g[counts][:50], r[counts][:50]
        for _ in range(LONG_RUN):
            states = loop.step(states, g, r, rng)[0]
        low, high = np.transpose(final_extent)
        if not ((low - 1e-4 <= states) & (states <= high + 1e-4)).all():
            return "a run ends elsewhere"
    return None
