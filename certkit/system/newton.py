"""Newton's method, for every kind of equilibrium that is looked for. Nothing that is proved rests on it."""

from collections.abc import Callable

import numpy as np

from certkit.clock import check_time
from certkit.graph import Array

_ITERATIONS = 50
_TOLERANCE = 1e-10  # Of each equation's change across the box.
_LAST_STEP = 1e-11  # Of the widths. Convergence is quadratic, so another would gain nothing.
_STEP_LENGTHS = 0.5 ** np.arange(30)


def find_roots(
    residual: Callable[[Array], Array],
    jacobian: Callable[[Array], Array],
    starts: Array,
    widths: Array,
    unknown: list[int] | slice = slice(None),
    limits: Array | None = None,
    tolerance: float = _TOLERANCE,
) -> tuple[Array, np.ndarray]:
    """Where each row of `starts` ends, and whether that is a root. Both functions take rows.

    Only the `unknown` entries move, by the least step in units of `widths`, and within any `limits`.
    """
    points, moving, errors = np.array(starts), np.arange(len(starts)), np.full(len(starts), np.inf)
    with np.errstate(all="ignore"):
        for _ in range(_ITERATIONS):
            check_time()
            if not moving.size:
                break
            values = residual(points[moving])
            slopes = jacobian(points[moving]).reshape(*values.shape, -1) * widths
            scales = np.abs(np.nan_to_num(slopes, posinf=0, neginf=0)).max(axis=2)
            scales[scales == 0] = 1
            values, matrices = values / scales, slopes[..., unknown] / scales[..., None]
            defined = np.isfinite(values).all(axis=1) & np.isfinite(matrices).all(axis=(1, 2))
            errors[moving] = np.where(defined, np.abs(values).max(axis=1), np.inf)
            moving, values, matrices, scales = (part[defined] for part in (moving, values, matrices, scales))

            steps = np.zeros((len(moving), len(widths)))
            steps[:, unknown] = np.einsum("kij,kj->ki", np.linalg.pinv(matrices), values)
            trials = points[moving, None] - _STEP_LENGTHS[:, None] * (steps * widths)[:, None]
            trials = trials if limits is None else np.clip(trials, *limits.T)
            after = residual(trials.reshape(-1, len(widths))).reshape(*trials.shape[:2], values.shape[1])
            better = np.linalg.norm(after / scales[:, None], axis=2) < np.linalg.norm(values, axis=1)[:, None]
            improved = better.any(axis=1)
            points[moving[improved]] = trials[improved, better[improved].argmax(axis=1)]
            moving = moving[improved & (np.abs(steps).max(axis=1, initial=0) > _LAST_STEP)]
    return points, errors <= tolerance
