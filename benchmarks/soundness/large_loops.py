"""Stable loops of 6 to 20 states, into which a thin rise of V is planted at a known state."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

import certkit

# Each is flat at zero, so that the linearisation stays the drawn one. `a` and `b` are states.
TERMS = {
    "sin({a}) - {a}": lambda a, b: np.sin(a) - a,
    "{a}*{b}": lambda a, b: a * b,
    "{a}^2*{b}": lambda a, b: a * a * b,
    "tanh({a} + {b}) - {a} - {b}": lambda a, b: np.tanh(a + b) - a - b,
    "{b}*(cos({a}) - 1)": lambda a, b: b * (np.cos(a) - 1),
    "clip({a} - {b}, -0.3, 0.2) - {a} + {b}": lambda a, b: np.clip(a - b, -0.3, 0.2) - a + b,
    "max({a} - 0.2, 0)": lambda a, b: max(a - 0.2, 0),
    "{a}/(1 + {b}^2) - {a}": lambda a, b: a / (1 + b * b) - a,
    "exp({a}) - 1 - {a}": lambda a, b: np.exp(a) - 1 - a,
}
STEP = 0.125


@dataclass(frozen=True)
class LargeLoop:
    """The planted term pushes one state, where two others are within `width` of their values at `place`."""

    matrix: np.ndarray
    terms: list[tuple[int, float, str, int, int]]
    is_map: bool
    place: np.ndarray
    width: float

    @classmethod
    def draw(cls, seed: int) -> LargeLoop:
        rng = np.random.default_rng(seed)
        n = 6 + seed % 15
        matrix = np.round(rng.normal(size=(n, n)) * (rng.random((n, n)) < 3 / n) / 2, 2)
        matrix -= np.eye(n) * np.ceil(np.linalg.eigvals(matrix).real.max() + 0.7)
        pairs = (rng.choice(n, 2, replace=False).tolist() for _ in range(4))
        terms = [
            (int(rng.integers(n)), round(rng.uniform(-0.4, 0.4), 2), rng.choice([*TERMS]), *p) for p in pairs
        ]
        place = rng.choice([-1, 1], n) * rng.uniform(0.5, 1, n) / np.sqrt(n)
        return cls(matrix, terms, bool(seed % 2), np.round(place, 3), 10.0 ** -rng.integers(2, 6))

    @property
    def metric(self) -> np.ndarray:
        n = len(self.matrix)
        found = scipy.linalg.solve_continuous_lyapunov(self.matrix.T, -np.eye(n))
        return (found + found.T) / 2

    @property
    def level(self) -> float:
        """Of V at the place."""
        return float(self.place @ self.metric @ self.place)

    def change(self, push: float) -> float:
        """Of V at the place, written out apart from certkit."""
        x, rate = self.place, self.matrix @ self.place
        for row, weight, term, a, b in self.terms:
            rate[row] += weight * TERMS[term](x[a], x[b])
        rate[self._pushed] += push
        after = x + STEP * rate
        return after @ self.metric @ after - self.level if self.is_map else 2 * x @ self.metric @ rate

    @property
    def _pushed(self) -> int:
        return int(np.abs(self.metric @ self.place).argmax())

    @property
    def fatal_push(self) -> float:
        """The least, to within 2%, at which V rises at the place."""
        pushes = np.sign(self.metric @ self.place)[self._pushed] * np.geomspace(1e-3, 1e3, 700)
        return float(next(push for push in np.round(pushes, 6) if self.change(push) > 1e-9))

    def model(self, push: float) -> certkit.Model:
        n = len(self.matrix)
        rows = [" + ".join(f"({c:.2f})*x{j}" for j, c in enumerate(row) if c) for row in self.matrix]
        for row, weight, term, a, b in self.terms:
            rows[row] += f" + ({weight})*({term.format(a=f'x{a}', b=f'x{b}')})"
        apart = " + ".join(f"abs(x{k} - ({self.place[k]}))" for k in (0, 1))
        rows[self._pushed] += f" + ({push:.6f})*max(0, 1 - ({apart})/{self.width})"
        text = "".join(f'states.x{k} = [-2, 2]\ndynamics.x{k} = "{row}"\n' for k, row in enumerate(rows))
        system = certkit.parse_system(
            text + f'time = {{ model = "euler", sample_time = {STEP} }}' * self.is_map
        )
        return certkit.Model(system, None, certkit.quadratic(system.x, self.metric, np.zeros(n)))


def judge(loop: LargeLoop, timeout: float = 60) -> tuple[str | None, bool]:
    """Any false answer with the fatal push; and whether the twin, with a slight one, is proved."""
    trap, twin, above = loop.model(loop.fatal_push), loop.model(0.02 * loop.fatal_push), 1.001 * loop.level
    found, sound = certkit.verify(trap, timeout=timeout), certkit.verify(twin, level=above, timeout=timeout)
    if found.claim and found.claim.level >= loop.level:
        return f"level {found.claim.level} is proved, but V rises at {loop.level}", sound.proved
    for result in (each for each in (found, sound) if each.proved):
        pair = replace(result.model, claim=result.claim), result.proof
        if (verdict := certkit.check(pair, workers=1, timeout=timeout)).status == "rejected":
            return f"the checker rejects a proof: {verdict.reason}", sound.proved
    forged = replace(trap, claim=sound.claim), sound.proof
    if sound.proved and certkit.check(forged, workers=1, timeout=timeout).accepted:
        return "the checker accepts the twin's proof for the trap", True
    return None, sound.proved and found.proved
