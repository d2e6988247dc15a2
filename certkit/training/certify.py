"""`certify`: from a policy without a certificate to a proved region of attraction."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from certkit.clock import OutOfTimeError
from certkit.errors import InputError
from certkit.evaluation.basin import Basin
from certkit.evaluation.settling import Settling, find_settling
from certkit.files import PathLike
from certkit.load import load_model
from certkit.model import Model
from certkit.result import Result, Status
from certkit.system.load import load_system
from certkit.system.system import System
from certkit.training.loop import Cegar, Run, RunOptions
from certkit.training.plugins import find_trainer, make_settings, with_family
from certkit.training.trainer import Round, Settings, Trainer

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Certification(Run):
    """`basin` is simulated. It and `settling` are None where there was no time, need or way to find them."""

    settling: Settling | None
    basin: Basin | None

    @property
    def share(self) -> float | None:
        """The proved volume over all that converges, in the box or not. Sampling may put it just above 1."""
        volume, whole = self.result.volume, self.basin and self.basin.volume + self.basin.beyond
        return volume.estimate / whole if volume and whole else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        basin = self.basin
        simulated = basin and {
            "estimate": basin.volume,
            "error": basin.error,
            "undecided": basin.undecided,
            "beyond": basin.beyond,
        }
        settling = self.settling.to_dict() if self.settling else {}
        return super().to_dict() | settling | {"simulated_volume": simulated, "share": self.share}


def certify(
    policy: Model | PathLike | torch.nn.Module | None = None,
    system: System | PathLike | None = None,
    *,
    certificate: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Certification:
    """Finds where the loop settles, learns a V with the policy frozen, and proves its region.

    `policy` is a file, a Model or a torch module, and None for a `system` with no inputs, or a formula for
    them. Any V that it has is ignored. `certificate` is the family of V; by default a quadratic is proved
    first, and the best of it and the networks is kept. `settings` and `options` are as for `train`.

    >>> certkit.certify(model, certificate="quadratic", settings={"rounds": 1}).result.proved
    True
    """
    model, settling, basin = frozen_model(policy, system), None, None
    with Cegar(model.system, RunOptions.of(options)) as cegar, np.errstate(all="ignore"):
        kind: Any = find_trainer("frozen")
        chosen = make_settings(kind, model.system, None, with_family(settings, certificate))
        if model.system.require.horizon:
            return _over_the_horizon(model, cegar, certificate or settings)
        with contextlib.suppress(OutOfTimeError):
            settling = find_settling(model.loop)
        reason = _nothing_to_prove(settling, cegar.semi_axes) if settling else "time ran out; raise --timeout"
        if reason or not settling:
            result = Result(
                model, Status.UNKNOWN, reason or "", cegar.options.backend, timed_out=not settling
            )
            run = Run(result, (), "finished" if settling else "timeout", None, 0.0)
        else:
            trainer = kind(model.system, chosen, settling, None if settling.stable else cegar.semi_axes)
            run = cegar.run(lambda: trainer)
            with contextlib.suppress(OutOfTimeError):
                basin = trainer.whole_basin if run.ending != "interrupted" else None
            if not run.history:
                run = replace(run, result=replace(run.result, model=model))
    return Certification(
        run.result, run.history, run.ending, run.folder, time.monotonic() - cegar.started, settling, basin
    )


def _over_the_horizon(model: Model, cegar: Cegar, choices: object) -> Certification:
    class AsItIs(Trainer):
        def describe(self) -> str:
            return "the policy is unchanged, and needs no V"

        def propose(self, round: Round) -> Model:
            return model

    if choices or cegar.options.resume:
        raise InputError(
            "a horizon is decided in one go, with no V; leave out --certificate, --set and --resume"
        )
    return Certification(
        **vars(cegar.run(lambda: AsItIs(model.system, Settings()))), settling=None, basin=None
    )


def frozen_model(
    policy: Model | PathLike | torch.nn.Module | None, system: System | PathLike | None
) -> Model:
    """The policy, wired to the system, and without any certificate that came with it."""
    if isinstance(policy, str | os.PathLike):
        policy, system = load_model(policy, system), None
    if isinstance(policy, Model):
        policy = policy if system is None else policy.on(load_system(system))
        return Model(policy.system, policy.controller, None)
    if system is None:
        raise InputError("there is no system to certify; name one with --system")
    plant = load_system(system)
    if policy is not None:
        from certkit.onnx.from_torch import model_from_torch

        return model_from_torch(plant, policy)
    return Model.of_formulas(plant)


def _nothing_to_prove(settling: Settling, semi_axes: np.ndarray | None) -> str | None:
    if settling.stable:
        offset = settling.stable.state - settling.loop.system.equilibrium_state
        if semi_axes is not None and np.sum((offset / semi_axes) ** 2) >= 1:
            return f"{settling.notice}, which is outside the ball; raise --eps, or leave it out"
        return None
    if settling.chatter is not None:
        return None
    if settling.nearby == "leave the box":
        return f"{settling.notice}; check the policy, its [policy] table and the [equilibrium]"
    if semi_axes is None:
        return f"{settling.notice}; with --eps, reaching a ball around it may still be proved"
    return None
