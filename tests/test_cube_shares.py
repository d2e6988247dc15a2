import numpy as np
import pytest

from certkit.cube_shares import share_below


@pytest.mark.parametrize("n", [1, 2, 3, 4, 6, 7])
@pytest.mark.parametrize("bend", [0.0, 0.02, 0.3])
def test_a_share_is_below_the_sampled_one(n, bend):
    rng, (first, second) = np.random.default_rng(n), np.tril_indices(n, -1)
    t = rng.uniform(-1, 1, (40_000, n))
    basis = np.hstack([t, 2 * t**2 - 1, t[:, first] * t[:, second]])
    terms = rng.standard_normal((100, basis.shape[1])) * 10.0 ** rng.choice(
        [0, 0, -1, -9], (100, basis.shape[1])
    )
    terms[:, n:] *= bend * np.abs(terms[:, :n]).max(axis=1, keepdims=True)
    room = rng.uniform(-0.7, 0.7, 100) * np.abs(terms).sum(axis=1)
    sampled = (basis @ terms.T <= room).mean(axis=0)
    with np.errstate(all="ignore"):
        found = share_below(terms, room)
    assert (found <= sampled + 0.01).all()
    assert bend or n > 6 or (found >= sampled - 0.04).all()
