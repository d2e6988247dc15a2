"""Every certificate in the gallery is proved again, and checked.

The largest take minutes, and need `--long`.
"""

import pytest

from certkit import check, load_model, verify
from certkit.checker.replay import Replay
from certkit.load import load_with_proof
from certkit.store.subdivision_record import side_files, unpacked
from tests.support import ROOT, long

GALLERY = ROOT / "certificates"
NAMES = sorted(path.stem for path in GALLERY.glob("*.json"))
LONG = ["ts-cartpole-ldp", "acrobot-ldp", "pvtol-ldp", "planar-quadrotor-ldp", "quadrotor-ldp"]
CASES = [*(name for name in NAMES if name not in LONG), *long(*LONG)]


@pytest.mark.parametrize("name", NAMES)
def test_both_files_hold_the_same_model_and_the_page_lists_it(name):
    stored, exported = (load_model(GALLERY / f"{name}.{suffix}") for suffix in ("json", "onnx"))
    assert (stored.claim, stored.system.text) == (exported.claim, exported.system.text)
    assert (stored.controller, stored.certificate) == (exported.controller, exported.certificate)
    assert f"`{name}`" in (GALLERY / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", CASES)
def test_the_stored_claim_is_proved_again(name):
    model = load_model(GALLERY / f"{name}.onnx")
    result = verify(model, level=model.claim.level, timeout=3600)
    assert (result.status, result.claim.kind) == ("proved", model.claim.kind)


@pytest.mark.parametrize("name", CASES)
def test_the_stored_proof_is_accepted(name):
    verdict = check(GALLERY / f"{name}.json")
    assert verdict.accepted, verdict.reason


def test_each_proof_is_whole_and_the_gallery_is_small():
    named = set()
    for path in (GALLERY / f"{name}.json" for name in NAMES):
        model, proof = load_with_proof(path)
        assert proof == load_with_proof(path.with_suffix(".onnx"))[1]
        assert proof.subdivisions
        assert Replay(model, proof).covers
        for tree, subdivision in side_files(proof, path).items():
            assert sum(map(len, unpacked(subdivision, tree.name))) == subdivision.boxes
            named.add(tree)
    assert named == set(GALLERY.glob("*.proof"))
    assert sum(path.stat().st_size for path in GALLERY.iterdir()) < 30e6
