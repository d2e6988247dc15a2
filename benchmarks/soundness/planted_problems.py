"""Seeded problems whose answer is known by construction, each with a planted violation or as its sound twin.

In scaled coordinates z the loop is z' = -D z + S z + g(z), with D in [1, 1.5], S skew, |S| <= 0.2 and
|g(z)| <= 0.3 |z|. V is |z|^2 + |N(z)|^2 with |N(z)| <= 0.5 |z|, where N is a network. So V' <= -0.4 |z|^2,
and the flow enters every face within |z| <= 1.44, which holds the level 2.05. An Euler step of 0.05 keeps
both properties.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certkit import graph
from certkit.certificate import Certificate
from certkit.model import Model
from certkit.system.load import parse_system

SAFE_LEVEL, EULER_STEP = 2.05, 0.05
# All have slopes of at most 1. The terms are also zero at zero.
ACTIVATIONS = [
    graph.tanh,
    graph.relu,
    graph.sigmoid,
    graph.softplus,
    graph.elu,
    graph.sin,
    graph.atan,
    lambda z: 0.88 * graph.erf(z),
    lambda z: graph.clip(z, -0.5, 0.7),
    lambda z: graph.maximum(z, 0.1 * z),
]
TERMS = [
    "sin({0})",
    "tanh({0})",
    "atan({0})",
    "abs({0})",
    "(cos({0}) - 1)",
    "log(1 + ({0})^2)",
    "(sqrt(1 + ({0})^2) - 1)",
    "({0})/(1 + ({0})^2)",
    "(exp(-({0})^2) - 1)",
    "min({0}, 0.2)",
]


@dataclass(frozen=True)
class Problem:
    """A condition fails at `violation` (states, then uncertain values). For a twin it is None.

    A twin meets every condition up to `level`, which lies above V at the violation. With `search`, the
    verifier is not told that level.
    """

    model: Model
    eps: dict[str, float] | None
    level: float
    search: bool
    violation: tuple[float | Fraction, ...] | None
    site: str
    width: float


def planted_pair(seed):
    """The problem with a violation, and its twin."""
    return _Recipe(seed).problems()


def _network(rng, z, outputs, gain):
    """A network that is zero at zero, up to rounding, and whose Lipschitz constant is at most `gain`."""
    activation, layer = ACTIVATIONS[rng.integers(len(ACTIVATIONS))], z
    steepness = rng.uniform(1, 4)
    for depth in range(rng.integers(1, 3)):
        weights = _with_norm(rng.standard_normal((rng.integers(2, 9), layer.size)), 1 if depth else steepness)
        layer = activation(graph.matmul(weights, layer) + 0.5 * rng.standard_normal(len(weights)))
    last = graph.matmul(_with_norm(rng.standard_normal((outputs, layer.size)), gain / steepness), layer)
    return last - graph.evaluate(graph.substitute([last], {z: np.zeros(z.size)}))[0]


def _with_norm(matrix, norm):
    return matrix * (norm / (np.linalg.norm(matrix, 2) or 1))


def _decimal(values):
    """Short decimals, few of which are doubles."""
    return [Fraction(f"{value:.3g}") for value in values]


class _Recipe:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.n = n = int(rng.integers(1, 4))
        self.site = str(
            rng.choice(["dynamics", "controller", "V", "dynamics on a face", "controller on a face"])
        )
        self.width = 10 ** rng.uniform(-9, -2)
        self.discrete, self.search, self.ball = rng.random(3) < (0.25, 0.3, 0.5)
        self.uncertain = bool(self.ball and n < 3 and rng.random() < 0.3)
        self.controlled = self.site.startswith("controller") or rng.random() < 0.6
        self.scale = _decimal(10 ** rng.uniform(-2, 2, n))
        self.origin = [scale * int(rng.integers(-5, 6)) for scale in self.scale]
        self.ends = [_decimal(rng.uniform(0.8, 1, 2) * (-1, 1)) for _ in range(n)]
        self.pace, self.decay = 10 ** rng.uniform(-2, 2), rng.uniform(1, 1.5, n)
        self.growth = rng.uniform(0, 1, n) if self.controlled else -self.decay
        self.equations = self._equations()
        self.table = str(rng.choice(["parameters", "disturbances"]))

        self.x, scale = graph.variable("x", n), np.array(self.scale, dtype=float)
        self.z = z = (self.x - np.array(self.origin, dtype=float)) / scale
        self.controller = (
            -(self.growth + self.decay) * z + _network(rng, z, n, 0.1) if self.controlled else None
        )
        features = _network(rng, z, int(rng.integers(1, 4)), 0.5)
        self.v = graph.dot(z, z) + graph.dot(features, features)
        self.last_layer = [lambda v: v, graph.tanh, lambda v: graph.sigmoid(v - 1)][rng.integers(3)]
        radii = (rng.uniform(0.01, 0.15, n) * scale).tolist()
        self.eps = {f"x{i}": radius for i, radius in enumerate(radii)} if self.ball else None

    def _equations(self):
        rng, n = self.rng, self.n
        square = rng.standard_normal((n, n))
        linear = np.diag(self.growth) + _with_norm(square - square.T, 0.2)
        mixing = _with_norm(rng.standard_normal((n, n)), 2)
        rows = []
        for i in range(n):
            term = TERMS[rng.integers(len(TERMS))].format(self._combination(mixing[i]))
            rows.append(f"{self._combination(linear[i])} + 0.075*{term}" + f" + u{i}" * self.controlled)
        rows[0] += " + 0.05*k*z0" * self.uncertain
        return rows

    @staticmethod
    def _combination(weights, name="z"):
        return " + ".join(f"({weight!r})*{name}{i}" for i, weight in enumerate(weights.tolist()))

    def _system(self, definitions=(), push=None):
        lines = {"states": [], "equilibrium": [], "definitions": list(definitions), "dynamics": []}
        for i, (origin, scale) in enumerate(zip(self.origin, self.scale, strict=True)):
            low, high = (origin + scale * end for end in self.ends[i])
            extra = "" if push is None else f" + ({float(push[i])!r})*bump"
            lines["states"].append(f'x{i} = ["{low}", "{high}"]')
            lines["equilibrium"].append(f'x{i} = "{origin}"')
            lines["definitions"].append(f'z{i} = "(x{i} - ({origin}))/({scale})"')
            lines["dynamics"].append(f'x{i} = "{self.pace!r}*({scale})*({self.equations[i]}{extra})"')
        if self.controlled:
            lines["inputs"] = [f"u{i} = [-20, 20]" for i in range(self.n)]
        if self.uncertain:
            lines[self.table] = ["k = { nominal = 0, range = [-1, 1] }"]
        if self.discrete:
            lines["time"] = ['model = "euler"', f"sample_time = {EULER_STEP / self.pace!r}"]
        return parse_system("\n".join(f"[{name}]\n" + "\n".join(rows) for name, rows in lines.items()))

    def _place(self):
        """An exact point in z, and the index of the face that it lies on, if any."""
        direction = self.rng.standard_normal(self.n)
        face = int(self.rng.integers(self.n)) if self.site.endswith("face") else None
        if face is None:
            return [*map(Fraction, _with_norm(direction, self.rng.uniform(0.3, 0.75)))], None
        direction[face] = 0
        place = [*map(Fraction, _with_norm(direction, self.rng.uniform(0.5, 0.7)))]
        place[face] = self.ends[face][self.rng.integers(2)]
        return place, face

    def _written_bump(self, place, k):
        """Like `_network_bump`, it is 1 at the place and above 1/2 only within about half a width of it."""
        turn = np.linalg.qr(self.rng.standard_normal((self.n, self.n)))[0]
        lines = [f'o{i} = "(z{i} - ({at!r}))/{self.width!r}"' for i, at in enumerate(place.tolist())]
        parts = [f"({self._combination(row, 'o')})" for row in turn]
        parts += [f"((k - ({value!r}))/{self.width!r})" for value in k]
        tent, squares = " + ".join(f"abs{p}" for p in parts), " + ".join(f"{p}^2" for p in parts)
        shape = self.rng.choice([f"max(0, 1 - ({tent}))", f"exp(-2.77*({squares}))"])
        return [*lines, f'bump = "{shape}"']

    def _network_bump(self, place):
        weights = np.linalg.qr(self.rng.standard_normal((self.n, self.n)))[0] / self.width
        both = graph.matmul(np.vstack([weights, -weights]), self.z) + np.append(
            -weights @ place, weights @ place
        )
        if self.rng.random() < 0.5:
            return graph.relu(graph.matmul(-np.ones(both.size), graph.relu(both)) + 1.0)
        walls = graph.total(graph.sigmoid(16 * both - 8))
        return graph.sigmoid(40 - 80 * walls)

    def _push(self, motion, slope, place, face):
        """Inside, the flow is reversed, which makes a second equilibrium. On a face it is turned slightly
        outwards while V still falls, so that only the boundary condition can see it.
        """
        if face is None or self.n == 1:
            return -2 * motion
        along = np.where(np.arange(self.n) == face, 0, slope)
        wanted = -_with_norm(along, 1)
        wanted[face] = 0.1 * np.sign(place[face]) * np.linalg.norm(along) / abs(slope[face])
        return wanted - motion

    def _model(self, system, controller, v):
        return Model(system, controller, Certificate(self.last_layer(v)))

    def problems(self):
        rng, x, plain, scale = self.rng, self.x, self._system(), np.array(self.scale, dtype=float)
        exact_place, face = self._place()
        state = [o + s * at for o, s, at in zip(self.origin, self.scale, exact_place, strict=True)]
        place, k = np.array(exact_place, dtype=float), rng.uniform(-1, 1, int(self.uncertain)).tolist()
        flow = graph.substitute([plain.dynamics], {plain.u: self.controller} if self.controlled else {})[0]
        values = {x: np.array(state, dtype=float)} | ({plain.w: k} if k else {})
        speed, slope, height = graph.evaluate([flow, graph.gradient(self.v, x), self.v], values)
        motion, core = speed / scale / self.pace, rng.uniform(1.05 * height[0], SAFE_LEVEL)
        push = self._push(motion, slope * scale, place, face)
        # Half of the twins keep the bump, too weak to matter.
        pushes = push, _with_norm(push, 0.01) * rng.integers(2)

        if self.site.startswith("dynamics"):
            bump = self._written_bump(place, k)
            models = [self._model(self._system(bump, each), self.controller, self.v) for each in pushes]
        elif self.site.startswith("controller"):
            bump = self._network_bump(place)
            models = [
                self._model(plain, self.controller + graph.matmul(each, bump), self.v) for each in pushes
            ]
        else:
            # V rises where the flow leaves a dent. The level cuts that slope, so no inner set can hide it.
            bump = self._network_bump(place)
            dented = self.v - 0.4 * (place @ place) * bump
            path = values[x] + np.linspace(0, self.width, 500)[:, None] * scale * _with_norm(motion, 1)
            depths, heights = graph.evaluate([bump, dented], {x: path})
            chosen = np.abs(depths - 0.85).argmin()
            state, core = path[chosen].tolist(), heights[chosen, 0] * (1 + 1e-3)
            models = [self._model(plain, self.controller, v) for v in (dented, self.v)]
        level = float(graph.evaluate([self.last_layer(graph.constant(core))])[0][0])
        return tuple(
            Problem(model, self.eps, level, bool(self.search), violation, self.site, self.width)
            for model, violation in zip(models, ((*state, *k), None), strict=True)
        )
