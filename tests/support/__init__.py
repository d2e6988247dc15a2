from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def long(*values):
    """These parameters run only with --long."""
    return [pytest.param(each, marks=pytest.mark.long) for each in values]
