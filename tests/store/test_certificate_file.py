import json
from dataclasses import replace
from fractions import Fraction

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.certificate import Certificate
from certkit.checker.check import check
from certkit.checker.replay import Replay
from certkit.claims.asymptotic import Asymptotic
from certkit.claims.proof import LocalArgument, Proof
from certkit.claims.reaches_ball import ReachesBall
from certkit.claims.reaches_set import ReachesSet
from certkit.errors import InputError
from certkit.model import Model
from certkit.query import Frame, Subdivision
from certkit.store import records
from certkit.store.certificate_file import (
    certificate_text,
    parse_certificate,
    read_certificate,
    schema,
    write_certificate,
)
from certkit.store.record import DamagedError
from certkit.system.load import parse_system
from tests.support import ROOT

SYSTEM = parse_system(
    '[states]\n"θ" = ["-pi", "pi"]\nv = [-1, 1]\n[inputs]\nu = [-0.1, 0.1]\n'
    '[dynamics]\n"θ" = "-θ"\nv = "u - v"',
    "a test",
)
X = SYSTEM.x
IDENTITY = ((1.0, 0.0), (0.0, 1.0))
MODEL = Model(
    SYSTEM,
    graph.matmul([[-0.0], [-0.1]], X, transposed=True) * Fraction(1, 3),
    Certificate(graph.total(X**2) + 0 * graph.abs_power(X[1], 1.5), "bowl"),
    Asymptotic(0.5, 0.1, (0.0, 0.0), enclosure=((-1e-9, 1e-9), (-1e-9, 1e-9))),
)
LOCAL = LocalArgument(IDENTITY, 0.1, 0.5, IDENTITY, (1.0, 1.0), ((2, 0), (0, 2)), (1.0, 1.0))
FRAME = Frame((0, 1), (0.0, 0.0), ((5.0, 5.0), (-2.0, 2.0)))
PROOF = Proof("native", {"decrease": Subdivision.of([bytes([8, 0, 3])], FRAME)}, LOCAL)
TEXT = certificate_text(MODEL, PROOF)


def edited(**changes):
    return json.dumps({**json.loads(TEXT), "sha256": None, **changes})


def with_nodes(*nodes):
    return edited(certificate={"kind": "test", "V": [{"op": "state"}, *nodes]})


def test_a_round_trip_loses_nothing(tmp_path):
    path = tmp_path / "certificate.json"
    write_certificate(MODEL, PROOF, path)
    model, proof = read_certificate(path)
    assert model.controller is SYSTEM.clip(MODEL.controller)
    assert (model.certificate, model.claim, proof) == (MODEL.certificate, MODEL.claim, PROOF)
    assert certificate_text(model, proof) == TEXT
    with pytest.raises(InputError, match="already exists"):
        write_certificate(MODEL, None, path)


def test_a_model_needs_no_claim_and_no_v():
    model, proof = parse_certificate(certificate_text(Model(SYSTEM, MODEL.controller, None), None), "f")
    assert (model.certificate, model.claim, proof) == (None, None, None)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2), st.fractions())
def test_numbers_are_stored_exactly(weights, ratio):
    certificate = Certificate(graph.matmul(weights, X) + ratio)
    text = certificate_text(replace(MODEL, certificate=certificate), None)
    assert parse_certificate(text, "f")[0].certificate.value is certificate.value


def test_every_operator_is_stored():
    parts = [
        graph.apply(name, *[X] * operator.arity, data=Fraction(5, 2) if "power" in name else None)
        for name, operator in graph.OPERATORS.items()
        if not operator.internal
    ]
    certificate = Certificate(graph.total(graph.concat(parts)))
    text = certificate_text(replace(MODEL, certificate=certificate), PROOF)
    assert parse_certificate(text, "f")[0].certificate.value is certificate.value
    jsonschema.validate(json.loads(text), schema())


def test_numpy_numbers_in_a_claim_are_stored():
    claim = ReachesBall(np.float32(0.5), np.float64(0.1), np.zeros(2), eps=(1, 2))
    expected = ReachesBall(0.5, 0.1, (0.0, 0.0), eps=(1.0, 2.0))
    assert records.claim_from_json(records.claim_to_json(claim)) == expected


def test_the_published_schema_is_current():
    published = ROOT / "docs" / "certificate.schema.json"
    assert json.loads(published.read_text()) == schema(), "docs/certificates.md says how to regenerate it"


def test_spelling_does_not_matter(tmp_path):
    whole = json.loads(TEXT, parse_float=lambda s: int(float(s)) if float(s).is_integer() else float(s))
    text = json.dumps(whole, indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    path = tmp_path / "saved.json"
    path.write_bytes(text.encode("utf-8-sig"))
    model, proof = read_certificate(path)
    assert (model.certificate, model.claim, proof) == (MODEL.certificate, MODEL.claim, PROOF)


def test_a_change_breaks_the_hash_unless_it_is_null():
    with pytest.raises(DamagedError, match="hash"):
        parse_certificate(TEXT.replace('"level": 0.5', '"level": 0.5000000000000001'), "f")
    assert parse_certificate(edited(claim=None), "f")[0].claim is None


DOUBLINGS = [{"op": "concat", "args": [k, k]} for k in range(60)]
REFUSED = {
    "not valid JSON": TEXT[:-20],
    "appears twice": TEXT.replace('"level": 0.5', '"level": 9, "level": 0.5'),
    "NaN": TEXT.replace('"level": 0.5', '"level": NaN'),
    "finite": TEXT.replace('"level": 0.5', '"level": 1e999'),
    "valid number": TEXT.replace('"level": 0.5', '"level": 1' + "0" * 400),
    "nested too deeply": "[" * 100_000,
    "not a certificate": '{"format": 1, "system": "pendulum", "status": "proved"}',
    "upgrade": edited(format=3),
    "extra": edited(levle=1),
    "in order": edited(states=["v", "θ"]),
    "one entry for each state": edited(claim=records.claim_to_json(ReachesSet(1, 0, (0,)))),
    "the controller gives 0": edited(controller=None),
    "come before it": with_nodes({"op": "neg", "args": [1]}),
    "less than or equal": with_nodes({"op": "neg", "args": [10**400]}),
    "needs 2 argument": with_nodes({"op": "add", "args": [0]}),
    "of one size": with_nodes({"op": "pi"}, {"op": "add", "args": [0, 1]}),
    "'step'": with_nodes({"op": "step", "args": [0]}),
    "outside its vector": with_nodes({"op": "take", "args": [0], "indices": [2]}),
    "must be a constant": with_nodes({"op": "matmul", "args": [0, 0]}),
    "3 entries times": with_nodes({"op": "constant", "values": [1, 2, 3]}, {"op": "matmul", "args": [1, 0]}),
    "exponent": with_nodes({"op": "abs_power", "args": [0], "exponent": "1/2"}),
    "pattern": with_nodes({"op": "rational", "value": "1/0"}),
    "passes the limit": with_nodes(*DOUBLINGS),
    "V has 2 entries": with_nodes(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_in_one_line(cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_certificate(REFUSED[cause], "bad.json")
    assert str(caught.value).startswith("bad.json")
    assert "\n" not in str(caught.value)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


NUMBERS = st.integers(-2, 12) | st.integers() | st.floats()
WORDS = st.sampled_from([*graph.OPERATORS, "state", "take", "concat", "matmul", "reaches-set", "-7/2"])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | WORDS | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def with_every_tree():
    """All are the one in a frame, but for one of format 1 and one in a file that is not there."""
    proof = records.proof_to_json(PROOF)
    record = proof["subdivisions"]["decrease"]
    names = [cover.condition.name for cover in Replay(MODEL, replace(PROOF, subdivisions={})).covers]
    beside = {"method": "halving", "boxes": 3, "sha256": "0" * 64}
    proof["subdivisions"] = dict.fromkeys(names, record) | {"target": record["tree"], "spare": beside}
    return edited(proof=proof)


WITH_TREES = with_every_tree()


@settings(max_examples=600, deadline=None, derandomize=True)
@given(st.data(), st.booleans())
def test_fuzzed_documents_are_refused_or_given_a_verdict(tmp_path_factory, data, only_trees):
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    document = json.loads(WITH_TREES)
    for _ in range(data.draw(st.integers(1, 2))):
        spots = list(places(document["proof"]["subdivisions"] if only_trees else document))
        parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        alike = NUMBERS if isinstance(parent[key], int | float) else WORDS
        parent[key] = data.draw(alike if data.draw(st.booleans()) else VALUES)
    path.write_text(json.dumps(document))
    try:
        outcome = check(path, timeout=0.02, workers=1).reason
    except InputError as error:
        outcome = str(error)
    assert len(outcome.splitlines()) == 1


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text(max_size=4))
def test_fuzzed_text_is_refused_or_means_the_same(start, length, insert):
    try:
        model, proof = parse_certificate(TEXT[:start] + insert + TEXT[start + length :], "f")
    except InputError:
        return
    assert (model.certificate, model.claim, proof) == (MODEL.certificate, MODEL.claim, PROOF)
