"""The spelling of a number in a certificate makes no difference."""

import json

import pytest

from certkit import InputError
from certkit.store.certificate_file import certificate_text, parse_certificate
from tests.support import ROOT

TEXT = (ROOT / "certificates" / "pendulum-ldp.json").read_text(encoding="utf-8")


def test_every_whole_number_may_be_spelt_as_a_float():
    respelt = json.dumps(json.loads(TEXT, parse_int=float))
    assert '"args": [0.0' in respelt
    assert certificate_text(*parse_certificate(respelt, "a")) == certificate_text(
        *parse_certificate(TEXT, "a")
    )


@pytest.mark.parametrize("index", ["0.5", "-1.0", "1e300", "1e999", "false", '"0"'])
def test_an_index_must_still_be_a_whole_number_in_range(index):
    with pytest.raises(InputError, match="args"):
        parse_certificate(TEXT.replace('"args": [0', f'"args": [{index}', 1), "a")
