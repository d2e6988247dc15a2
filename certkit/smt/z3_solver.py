"""Asks z3 about SMT-LIB text. It runs in the solver's process."""

from fractions import Fraction
from typing import Any

import z3


def solve(request: dict[str, Any]) -> dict[str, Any]:
    solver = z3.Solver()
    solver.set(ctrl_c=False)
    solver.from_string(request["text"])
    answer = solver.check()
    if answer == z3.unsat:
        return {"point": None, "boxes": 0}
    if answer != z3.sat:
        raise RuntimeError(f"no answer ({solver.reason_unknown()})")
    values = [solver.model().eval(z3.Real(name), model_completion=True) for name in request["variables"]]
    return {"point": [_rounded(value) for value in values], "boxes": 0}


def _rounded(value: Any) -> float:
    ratio = value.approx(40) if z3.is_algebraic_value(value) else value
    return float(Fraction(ratio.numerator_as_long(), ratio.denominator_as_long()))
