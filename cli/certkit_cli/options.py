"""Options that several commands share. Each is a decorator, named after the parameter that it passes."""

import math
from pathlib import Path
from typing import Any

import click

FILE = click.Path(path_type=Path, readable=False)


class Number(click.ParamType):
    """A finite number. Click's own float lets NaN through."""

    name = "number"

    def __init__(self, *, positive: bool) -> None:
        self.positive = positive

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float(str(value).replace("\u2212", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (self.positive and number <= 0):
            kind = "positive" if self.positive else "finite"
            self.fail(f"{value!r} is not a {kind} number, such as 0.25.", param, ctx)
        return number


class _Eps(click.ParamType):
    name = "eps"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float | dict[str, float]:
        radius = Number(positive=True)
        if "=" not in value:
            return radius.convert(value, param, ctx)
        axes: dict[str, float] = {}
        for entry in value.strip().removesuffix(",").split(","):
            name, equals, length = (part.strip() for part in entry.partition("="))
            if not name or not equals or name in axes:
                self.fail("name each state once, as in theta=0.1,omega=0.5.", param, ctx)
            axes[name] = radius.convert(length, param, ctx)
        return axes


system = click.option("--system", metavar="NAME|FILE", help="A built-in system, or a system file.")
lyapunov = click.option("--lyapunov", metavar="V.onnx|FORMULA", help="Take V from this file or formula.")
eps = click.option(
    "--eps",
    type=_Eps(),
    metavar="E",
    help="Prove only that trajectories reach the ball of radius E about the equilibrium, not that they "
    "converge. Semi-axes by name work too: Ca=0.01,T=1.",
)
backend = click.option(
    "--backend",
    type=click.Choice(["native", "dreal", "z3"], case_sensitive=False),
    default="native",
    show_default=True,
    help="The verifier that the proof rests on.",
)
counterexamples = click.option(
    "--counterexamples",
    type=FILE,
    metavar="FILE",
    help="Try the states in this file first, and add new ones.",
)
timeout = click.option(
    "--timeout",
    type=Number(positive=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="Stop then, and keep the best level proved so far.",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Share the work out on this Dask cluster.")
plot = click.option("--plot", type=FILE, metavar="FILE", help="Draw the region, as .png, .svg or .pdf.")
force = click.option("--force", is_flag=True, help="Replace output files that already exist.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
