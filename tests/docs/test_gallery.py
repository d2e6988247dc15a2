"""Every certificate in the gallery is proved again. The largest take minutes, and need `--long`."""

import pytest

from certkit import check, load_model, verify
from tests.support import ROOT

GALLERY = ROOT / "certificates"
NAMES = sorted(path.stem for path in GALLERY.glob("*.json"))
LONG = {"acrobot-ldp", "pvtol-ldp", "planar-quadrotor-ldp"}


@pytest.mark.parametrize("name", NAMES)
def test_both_files_hold_the_same_model_and_the_page_lists_it(name):
    stored, exported = (load_model(GALLERY / f"{name}.{suffix}") for suffix in ("json", "onnx"))
    assert (stored.claim, stored.system.text) == (exported.claim, exported.system.text)
    assert (stored.controller, stored.certificate) == (exported.controller, exported.certificate)
    assert f"`{name}`" in (GALLERY / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", NAMES)
def test_the_stored_claim_is_proved_again(name, request):
    model = load_model(GALLERY / f"{name}.onnx")
    if name in LONG and not request.config.getoption("--long"):
        pytest.skip("needs --long")
    result = verify(model, level=model.claim.level, timeout=3600)
    assert (result.status, result.claim.kind) == ("proved", model.claim.kind)


def test_the_checker_accepts_the_pendulum():
    assert check(GALLERY / "pendulum-ldp.json").accepted
