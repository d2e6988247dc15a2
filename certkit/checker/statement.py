"""The claim in words, with its numbers in full."""

from __future__ import annotations

from collections.abc import Iterable

from certkit.claim import Claim
from certkit.system.system import System

_TIME = {
    "continuous": "in continuous time",
    "map": "in discrete time, under the given map",
    "euler": "at the samples of one Euler step a period, with the input held",
    "rk4": "at the samples of one RK4 step a period, with the input held",
}


def describe_claim(system: System, claim: Claim) -> str:
    def named(values: Iterable[object]) -> str:
        return ", ".join(f"{name} = {value}" for name, value in zip(system.state_names, values, strict=False))

    if claim.kind == "asymptotic":
        ends = named(f"[{low!r}, {high!r}]" for low, high in claim.enclosure or ())
        outcome = f"converges to one locally asymptotically stable equilibrium, within {ends}"
    elif claim.kind == "reaches-ball":
        outcome = (
            f"reaches the ball about {named(claim.centre)} with semi-axes {named(claim.eps or ())}, "
            f"after which V <= {claim.trapping_level!r}"
        )
    else:
        outcome = f"reaches the set V <= {claim.trapping_level!r}, where it remains"
    names = ", ".join(axis.name for axis in system.uncertain)
    scope = _TIME[system.time.kind] + (f", for every value in range of {names}" if names else "")
    region = f"every trajectory from the box with V <= {claim.level!r}"
    words = f"{scope}, {region} stays in that set and {outcome}"
    if system.require.initial or system.require.settle:
        # Under `solve`, the system's text does not show these values.
        declared = named(system.equilibrium_state.tolist())
        return f"{words}; and [require] is met, about the declared equilibrium {declared}"
    return words
