"""Small proofs written by hand, in which each step is falsified alone, and what checking them calls."""

import json
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import certkit
from certkit.checker import check as entry
from certkit.claims.reaches_set import ReachesSet
from certkit.store.certificate_file import content_hash, parse_certificate
from tests.checker.test_checker import in_system, scalar_model, verdict_of
from tests.store.test_proof_records import CASES, TEXTS, answer_to, document_of


def put(place, value):
    *keys, last = place.split(".")
    return lambda document: reduce(getitem, keys, document).update({last: value})


def reverse_gain(document):
    (sign,) = (node for node in document["controller"] if node["op"] == "neg")
    sign["op"] = "abs"


FALSIFIED = {
    "order of the levels": ("trimmed", put("claim.level", 0.2), "trapping level"),
    "controller": ("rounded", reverse_gain, "is violated"),
    "trapping level": ("rounded", put("claim.trapping_level", 1e-5), "is violated"),
    "final ellipsoid": ("rounded", put("claim.final_ellipsoid", [[1e6]]), "is violated"),
    "ellipsoid of another claim": ("trimmed", put("claim.final_ellipsoid", [[1.0]]), "no final ellipsoid"),
    "parameter as a disturbance": ("trimmed", in_system("parameters.d", "disturbances.d"), "disturbance"),
    "rounding at rest": (
        "trimmed",
        in_system("policy.", 'controller.arithmetic = "float32"\npolicy.'),
        "round",
    ),
    "radius past the region": ("trimmed", put("proof.local.radius", 1.1), "target is violated"),
    "radius past the box": ("trimmed", put("proof.local.radius", 2.1), "inside the box"),
    "rate": ("trimmed", put("proof.local.rate", 0.11), "contraction:0 is violated"),
    "polynomial": ("trimmed", put("proof.local.exponents", [[1]]), "inner is violated"),
    "no trim": ("trimmed", put("proof.local.trim", None), "moves with the uncertainty"),
    "trim's distance": ("trimmed", put("proof.local.trim.distance", 0.013), "distance is out of range"),
    "trim's polynomial": ("trimmed", put("proof.local.trim.coefficients", [[-0.01]]), "equilibrium is viol"),
    "trim's enclosure": ("trimmed", put("claim.equilibrium_enclosure", [[-0.03, 0.009]]), "enclosure:0:high"),
    "no flow": ("rounded", put("proof.flow", None), "no bounds for the flow"),
    "no flow of the slopes": ("trimmed", put("proof.local.flow", None), "no bounds for the flow"),
    "padding of another size": ("rounded", put("proof.flow.padding", [1.0, 1.0]), "no bounds for the flow"),
    "rounding": ("rounded", put("proof.rounding", [1e-8]), "rounding:0 is violated"),
    "rounding of another size": ("rounded", put("proof.rounding", [1e-5] * 2), "each rounding error"),
    "frame": ("rounded", put("proof.subdivisions.inner.frame.origin", [1.1]), "does not cover"),
}


@pytest.mark.parametrize("name", FALSIFIED)
def test_a_falsified_step_is_rejected_though_the_hash_is_recomputed(name, tmp_path):
    case, edit, cause = FALSIFIED[name]
    edit(document := document_of(case, tmp_path))
    status, reason = answer_to(document | {"sha256": content_hash(document)}, tmp_path, 60)
    assert status == "rejected"
    assert cause in reason


@pytest.mark.parametrize(
    ("follows", "most", "cause"),
    [("r", 0.5, "holds"), ("r", 1.5, "target"), ("2*r", 0.5, "[require] settle")],
)
def test_a_claim_holds_for_each_value_of_a_measured_parameter(follows, most, cause):
    tables = (
        f"[parameters]\nr = {{ nominal = 0, range = [0, {most}], measured = true }}\n"
        f'[equilibrium]\nx = "{follows}"\n[require]\nsettle = {{ x = 1.31 }}'
    )
    assert cause in verdict_of(scalar_model("r - x", ReachesSet(2.0, 0.64, (0.0,)), tables)).reason


# Beside the checker, the store and plumbing. A whole module, or some of its functions.
SHARED = {
    "graph/node": None,
    "system/system": {"clip", "applied", "rounds", "formula", "is_given"},
    "system/time/discrete": {"period"},
    # The float32 program and its constants, and the period that is printed. The checker confirms those.
    **dict.fromkeys(["embedded/program", "embedded/float32", "embedded/tables"]),
    **dict.fromkeys(["graph/evaluate", "graph/exact", "graph/operators"]),
}


@pytest.mark.parametrize("case", CASES)
def test_once_the_file_is_read_nothing_of_the_verifier_runs(case, monkeypatch):
    model, proof = parse_certificate(TEXTS[case], "f")
    mine, called = certkit.parse_system(json.loads(TEXTS[case])["system"]), set()
    monkeypatch.setattr(entry, "_read", lambda _: (TEXTS[case], model, proof))
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        verdict = entry.check("f", system=mine, workers=1)
    finally:
        sys.setprofile(None)
    assert verdict.accepted
    root = Path(certkit.__file__).parent
    for code in called:
        if (path := Path(code.co_filename)).is_relative_to(root) and code.co_name.isidentifier():
            module = path.relative_to(root).with_suffix("").as_posix()
            if "/" in module and not module.startswith(("checker/", "store/", "system/load", "system/doc")):
                assert code.co_name in (SHARED[module] or {code.co_name}), module
