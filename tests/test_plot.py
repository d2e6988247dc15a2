import numpy as np
import pytest

from certkit.certificate import quadratic
from certkit.claims.reaches_ball import ReachesBall
from certkit.model import Model
from certkit.plot import plot, write_plot
from certkit.result import Counterexample, Result, Status
from certkit.system.load import parse_system


def result(n, proved=True, tables=""):
    """V = |x - 1|^2 with the unit ball as its region, and dynamics that are undefined at x < -1."""
    states = "".join(f"x{i} = {{ range = [-2, 3], unit = '$\\nonsense$' }}\n" for i in range(n))
    dynamics = "".join(f'x{i} = "(1 - x{i})/sqrt(x{i} + 1)"\n' for i in range(n))
    system = parse_system(f"name = '$a_{{$ <b>'\n[states]\n{states}[dynamics]\n{dynamics}{tables}")
    model = Model(system, None, quadratic(system.x, np.eye(n), np.ones(n)))
    claim = ReachesBall(1.0, 0.02, (1.0,) * n, (0.1,) * n) if proved else None
    status, example = Status.PROVED if proved else Status.REFUTED, Counterexample((2.0,) * n, "decrease")
    return Result(model, status, "", "native", claim, eps=(0.1,) * n, counterexample=example)


@pytest.mark.parametrize(("n", "panels"), [(2, 1), (3, 3), (5, 3)])
def test_the_outline_is_the_level_set_through_the_equilibrium(n, panels):
    figure = plot(result(n))
    assert len(figure.axes) == panels
    for axes in figure.axes:
        (outline,) = (each for each in axes.collections if list(getattr(each, "levels", [])) == [1.0])
        assert np.linalg.norm(outline.get_paths()[0].vertices - 1, axis=1) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("n", "tables"), [(1, ""), (2, '[time]\nmodel = "map"')])
@pytest.mark.parametrize("proved", [True, False])
def test_names_stay_text_and_only_a_proved_region_is_drawn(tmp_path, n, tables, proved):
    write_plot(result(n, proved, tables), tmp_path / "a.svg")
    picture = (tmp_path / "a.svg").read_text()
    assert "<b>" not in picture
    assert "counter-example: decrease" in picture
    assert ("proved region" in picture) == proved
