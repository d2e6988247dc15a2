"""The report: one HTML page that needs no other file, and its tables, figures and runs on their own."""

import base64
from importlib.metadata import version
from importlib.resources import files

import jinja2

from certkit.evaluation.scores import runs_as_csv
from certkit.evaluation.wording import describe
from certkit_controllers.reproduction import figures, tables
from certkit_controllers.reproduction.figures import Picture
from certkit_controllers.reproduction.findings import findings
from certkit_controllers.reproduction.plan import FULL, QUICK, Budget
from certkit_controllers.reproduction.results import Results
from certkit_controllers.reproduction.tables import Best, ReportTable

REPORT = "report.html"


def report_files(results: Results) -> dict[str, bytes]:
    """By path within the folder."""
    sections: dict[str, list[ReportTable | Picture]] = {
        "Performance": [tables.performance(results), findings(results)],
        "Regions": [tables.regions(results), *figures.certificates(results), *figures.regions(results)],
        "Responses": [*figures.responses(results)],
        "Blending": [tables.sensitivity(results, method) for method in ("ldp", "las-td3")],
        "Ablations": [tables.ablations(results), *figures.ablations(results)],
        "Statistics": [tables.significance(results)],
    }
    sections = {
        title: shown
        for title, parts in sections.items()
        if (shown := [part for part in parts if isinstance(part, Picture) or part.rows])
    }
    parts = [part for section in sections.values() for part in section]
    return {
        **{f"figures/{part.name}.png": part.png for part in parts if isinstance(part, Picture)},
        "tables.md": "\n".join(
            part.to_markdown() for part in parts if isinstance(part, ReportTable)
        ).encode(),
        "runs.csv": runs_as_csv([outcome.score for outcome in results.outcomes.values()]).encode(),
        REPORT: _page(results, sections).encode(),
    }


def command_line(budget: Budget) -> str:
    base = QUICK if budget.betas == QUICK.betas else FULL
    changes = [
        f"--{name} {value}" for name, value in budget if name != "betas" and value != getattr(base, name)
    ]
    return " ".join(["certkit reproduce", *["--quick"] * (base is QUICK), *changes])


def _page(results: Results, sections: dict[str, list[ReportTable | Picture]]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda part: isinstance(part, ReportTable)
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    return template.render(
        results=results,
        budget=results.budget,
        reduced=results.budget.updates < FULL.updates or results.budget.rounds < FULL.rounds,
        sections=sections,
        protocol=describe(results.protocol),
        command=command_line(results.budget),
        version=version("certkit"),
    )
