"""`certify`: from a policy without a certificate to a proved region of attraction."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from certkit.certification.basin import Basin
from certkit.certification.loading import frozen_model
from certkit.certification.settling import Settling, find_settling
from certkit.certification.trainer import CertifySettings, FrozenPolicy
from certkit.errors import InputError
from certkit.files import PathLike
from certkit.model import Model
from certkit.proof.verify import semi_axes_of
from certkit.result import Result, Status
from certkit.system.system import System
from certkit.training.loop import Run, TrainingProgress, run_cegar
from certkit.training.plugins import make_settings

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Certification(Run):
    """`basin` is simulated. It is None where there is nothing to certify, or no time or way to simulate."""

    settling: Settling
    basin: Basin | None

    @property
    def share(self) -> float | None:
        """The proved region's volume over the simulated one. Both are sampled, so it may be just above 1."""
        volume = self.result.volume
        return volume.estimate / self.basin.volume if volume and self.basin and self.basin.volume else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        basin = self.basin
        simulated = basin and {"estimate": basin.volume, "error": basin.error, "undecided": basin.undecided}
        return (
            super().to_dict() | self.settling.to_dict() | {"simulated_volume": simulated, "share": self.share}
        )


def certify(
    policy: Model | PathLike | torch.nn.Module | None = None,
    system: System | PathLike | None = None,
    *,
    certificate: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    resume: bool = False,
    eps: float | Mapping[str, float] | None = None,
    backend: str = "native",
    timeout: float | None = None,
    counterexamples: PathLike | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Certification:
    """Finds where the loop settles, learns a certificate with the policy frozen, and proves its region.

    `policy` is a file, a Model or a torch module, and None for a system without inputs. Any V that it has is
    ignored. `certificate` is "quadratic", "zubov" or "blended"; by default a quadratic is proved first, and
    the best of it and the networks is kept. The other options are those of `run_cegar`.
    """
    if timeout is not None and not timeout > 0:
        raise InputError(f"the timeout is {timeout}; give a positive number of seconds")
    started, model = time.monotonic(), frozen_model(policy, system)
    chosen = make_settings(FrozenPolicy, None, {"certificate": certificate, **(settings or {})})
    assert isinstance(chosen, CertifySettings)
    semi_axes = None if eps is None else np.array(semi_axes_of(model.system, eps))
    with np.errstate(all="ignore"):
        settling = find_settling(model.system, model.controller)
    if reason := _nothing_to_prove(settling, semi_axes):
        result = Result(model, Status.UNKNOWN, reason, backend)
        return Certification(result, (), "finished", None, time.monotonic() - started, settling, None)

    trainer = FrozenPolicy(model.controller, settling, None if settling.stable else semi_axes, chosen)
    run = run_cegar(
        trainer,
        seed=seed,
        out=None if out is None else os.fspath(out),
        resume=resume,
        eps=eps,
        backend=backend,
        timeout=None if timeout is None else timeout - (time.monotonic() - started),
        counterexamples=None if counterexamples is None else os.fspath(counterexamples),
        progress=progress,
    )
    simulated = "basin" in vars(trainer) or run.ending not in ("timeout", "interrupted")
    basin = trainer.basin if simulated and not settling.is_too_stiff else None
    seconds = time.monotonic() - started
    return Certification(run.result, run.history, run.ending, run.folder, seconds, settling, basin)


def _nothing_to_prove(settling: Settling, semi_axes: np.ndarray | None) -> str | None:
    if settling.stable:
        offset = settling.stable.state - settling.system.equilibrium_state
        if semi_axes is not None and np.sum((offset / semi_axes) ** 2) >= 1:
            return f"{settling.notice}, which is outside the ball; raise --eps, or leave it out"
        return None
    if settling.nearby == "leave the box":
        return f"{settling.notice}; check the policy, its [policy] table and the [equilibrium]"
    if semi_axes is None:
        return f"{settling.notice}; with --eps, reaching a ball around it may still be proved"
    return None
