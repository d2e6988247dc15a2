"""A model's claim as an SMT-LIB script, for any solver to check."""

import json
from dataclasses import replace

from certkit.claims.proof import Proof
from certkit.claims.statement import state_claim
from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.smt import smtlib
from certkit.smt.violation import Violations

SMT2_FORMAT = 1
_REMEDY = "run `certkit verify MODEL --out certificate.json` and export that file"


@standard_floats
def to_smt2(model: Model, proof: Proof | None) -> str:
    """One `check-sat` for each query of `model.claim`, less any cells.

    It holds if every answer is "unsat".
    """
    claim, local = model.claim, proof.local if proof else None
    if claim and not claim.has_region:
        raise InputError("SMT-LIB cannot state a claim about a horizon; check it with `certkit check`")
    if claim is None or model.certificate is None:
        raise InputError(f"the model has no claim to write as SMT-LIB; {_REMEDY}")
    loop, has_cells, claim = model.lyapunov_loop, claim.cells is not None, replace(claim, cells=None)
    if not loop.is_enclosed:
        raise InputError(
            "SMT-LIB cannot state a sampled flow or rounding; check the claim with `certkit check`"
        )
    # The script would otherwise be unsatisfiable for a claim that is false.
    if premise := claim.unmet_premise(loop, local):
        raise InputError(f"the model's claim cannot be written as SMT-LIB, since {premise}; {_REMEDY}")
    system = model.system
    names = [*system.state_names, *(axis.name for axis in system.uncertain)]
    # JSON escapes line breaks, so no name can end its comment.
    lines = [
        f"; certkit SMT-LIB export, format {SMT2_FORMAT}",
        f"; system: {json.dumps(system.name)}",
        f"; claim: {json.dumps(claim.to_dict())}",
        f"; statement: {json.dumps(str(state_claim(loop, claim)))}",
        *["; The certificate's cells are no part of this claim; `certkit check` replays them."] * has_cells,
        *(f"; x{index}: {json.dumps(name)}" for index, name in enumerate(names)),
        "; Each check-sat asks for a violation. The claim holds if every answer is unsat.",
        "(set-logic ALL)",
    ]
    for query in (case for each in claim.queries(loop, local) for case in each.by_case()):
        violations = Violations(query)
        cases = violations.of_band() + violations.of_goal(query.lower, query.upper)
        body = smtlib.commands(violations.formula.asking(cases))
        lines += ["", f"; query: {json.dumps(query.name)}", "(push 1)", *body, "(check-sat)", "(pop 1)"]
    return "\n".join([*lines, "", "(exit)", ""])
