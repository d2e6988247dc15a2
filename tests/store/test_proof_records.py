"""Whatever a proof's records hold, the answer is one line, and a false claim is not accepted."""

import hashlib
import json
import zlib
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit.certificate import Certificate
from certkit.checker.check import check
from certkit.checker.replay import Replay
from certkit.claims.asymptotic import Asymptotic
from certkit.claims.proof import LocalArgument, Proof, Trim
from certkit.claims.reaches_set import ReachesSet
from certkit.errors import InputError
from certkit.model import Model
from certkit.query import LEAF, SPLIT, Frame, Subdivision
from certkit.store.certificate_file import certificate_text, parse_certificate
from certkit.system.load import parse_system
from certkit.system.time.bounds import FlowBounds, LoopBounds
from tests.store.test_certificate_file import NUMBERS, VALUES, places

PLANT = """
states.x = [-2, 2]
inputs.u = [-3, 3]
parameters.d = { nominal = 0, range = [-0.01, 0.01] }
dynamics.x = "u + d"
policy.action = "-x"
time = { model = "sampled", sample_time = 0.1 }
"""
ONE, FLOW = ((1.0,),), FlowBounds(2, 1, (0.01,))
TRIM = Trim(0.01, ((-1.0,),), ((1,),), ((0.01,),))
LOCAL = LocalArgument(ONE, 0.1, 0.05, ONE, (1.0,), ((2,),), (1.0,), FlowBounds(2, 1, (0.01, 0.01)), TRIM)
PACKED = zlib.compress(TREE := bytes([SPLIT, SPLIT + 1, LEAF, LEAF, LEAF]))
# For each: more of the system, the claim, the proof, and a change that makes the claim false.
CASES = {
    "trimmed": (
        "",
        Asymptotic(1.0, 0.25, (0.0,), enclosure=((-0.03, 0.03),)),
        Proof("none", {}, LOCAL, LoopBounds(FLOW)),
        {"equilibrium_enclosure": [[-0.009, 0.03]]},
    ),
    "rounded": (
        'controller.arithmetic = "float32"',
        ReachesSet(1.0, 0.25, (0.0,), final_ellipsoid=((25.0,),)),
        Proof("none", {}, None, LoopBounds(FLOW, (1e-5,))),
        {"final_ellipsoid": [[12000.0]]},
    ),
}


def text_of(more, claim, proof, _):
    system = parse_system(PLANT + more)
    model = Model(system, system.policy.formula, Certificate(system.x * system.x), claim)
    names = [cover.condition.name for cover in Replay(model, proof).covers]
    trees = dict.fromkeys(names, Subdivision.of([TREE]))
    trees["inner"] = Subdivision.of([TREE], Frame((0,), (0.5,), ((-3.0,),)))
    return certificate_text(model, replace(proof, subdivisions=trees))


TEXTS = {name: text_of(*case) for name, case in CASES.items()}


def document_of(case, folder, packed=PACKED):
    """With the tree for `decrease` in a file of its own."""
    document, digest = json.loads(TEXTS[case]) | {"sha256": None}, hashlib.sha256(packed).hexdigest()
    (folder / f"{digest[:16]}.proof").write_bytes(packed)
    document["proof"]["subdivisions"]["decrease"] |= {"tree": None, "sha256": digest}
    return document


def answer_to(document, folder, timeout):
    (path := folder / "fuzzed.json").write_text(json.dumps(document))
    try:
        verdict = check(path, timeout=timeout, workers=1)
    except InputError as error:
        return "refused", str(error)
    assert verdict.to_dict()
    return verdict.status, verdict.reason


@pytest.mark.parametrize("case", CASES)
def test_what_is_fuzzed_is_a_proof_until_its_claim_is_changed(case, tmp_path):
    document = document_of(case, tmp_path)
    assert answer_to(document, tmp_path, 60)[0] == "accepted"
    document["claim"] |= CASES[case][-1]
    assert answer_to(document, tmp_path, 60)[0] == "rejected"


EXTREMES = st.sampled_from([0, -1, 5e-324, 1e-300, 1e300, 1.7e308, -1.7e308])


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([*CASES]), st.booleans())
def test_no_fuzzed_record_gets_a_false_claim_accepted(tmp_path_factory, data, case, with_trees):
    folder = tmp_path_factory.getbasetemp()
    document = document_of(case, folder)
    document["claim"] |= CASES[case][-1]
    proof = document["proof"]
    trees = {name: proof["subdivisions"][name] for name in ("inner", "decrease")}
    parts = [*trees.values()] if with_trees else [proof["local"], proof["flow"], proof["rounding"]]
    for _ in range(data.draw(st.integers(1, 2))):
        spots = [spot for part in parts for spot in places(part)]
        parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        resized = [st.just(parent[key] * 2), st.just([])] if isinstance(parent[key], list) else []
        parent[key] = data.draw(st.one_of(*resized, EXTREMES, NUMBERS, VALUES))
    status, reason = answer_to(document, folder, 0.5)
    assert status != "accepted"
    assert len(reason.splitlines()) == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, len(PACKED)), st.integers(0, 3), st.binary(max_size=3))
def test_a_fuzzed_side_file_is_rejected_or_means_the_same(tmp_path_factory, start, length, insert):
    folder, packed = tmp_path_factory.getbasetemp(), PACKED[:start] + insert + PACKED[start + length :]
    if answer_to(document_of("rounded", folder, packed), folder, 60)[0] != "rejected":
        assert zlib.decompress(packed) == TREE


@pytest.mark.parametrize(
    "place",
    [
        *(f"claim.{key}" for key in ("equilibrium", "equilibrium_enclosure", "eps", "final_ellipsoid")),
        *(f"proof.local.{key}" for key in ("metric", "metric.0", "basis", "scale", "coefficients")),
        *(f"proof.local.trim.{key}" for key in ("inverse", "exponents", "coefficients", "coefficients.0")),
        *(f"proof.{key}" for key in ("local.exponents", "local.flow.padding", "flow.padding", "rounding")),
    ],
)
def test_an_oversized_list_is_refused_as_it_is_read(place):
    document = json.loads(TEXTS["trimmed"])
    *keys, last = (int(key) if key.isdigit() else key for key in place.split("."))
    parent = reduce(getitem, keys, document)
    parent[last] = (parent[last] or [[1.0] if last == "final_ellipsoid" else 1.0])[:1] * 100_001
    with pytest.raises(InputError, match=f"'{place}': list should have at most"):
        parse_certificate(json.dumps(document), "f")


def test_an_oversized_object_is_refused_as_it_is_read():
    document = json.loads(TEXTS["trimmed"])
    document["proof"]["subdivisions"] = dict.fromkeys(range(2001))
    with pytest.raises(InputError, match="over 2,000 keys"):
        parse_certificate(json.dumps(document), "f")
