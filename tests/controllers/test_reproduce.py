import json
import math
import multiprocessing
import re
import shutil
import time

import pytest

from certkit.evaluation import Score
from certkit_cli.main import main
from certkit_controllers.reproduction import reproduce as driver
from certkit_controllers.reproduction import tables, thesis
from certkit_controllers.reproduction.findings import findings
from certkit_controllers.reproduction.folder import Folder
from certkit_controllers.reproduction.plan import FULL, Experiment, dual_name, plan
from certkit_controllers.reproduction.pool import as_they_finish
from certkit_controllers.reproduction.results import HEADLINE, Results
from certkit_controllers.reproduction.work import MODEL, RECORD, Answer, ExperimentRecord, run_job

SMALL = ["reproduce", "--quick", "--runs", "3", "--episodes", "8"]


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setenv("CERTKIT_THREADS", "1")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(driver, "report_files", lambda results: {})


def test_the_plan_has_every_row_once_and_survives_json():
    jobs = {job.name: job for job in plan(FULL)}
    assert len(jobs) == 5 + 2 * 9 + (3 * 5 - 1)
    assert set(HEADLINE.values()) <= jobs.keys()
    assert all(Experiment.model_validate_json(job.model_dump_json()).key == job.key for job in jobs.values())
    base = jobs[dual_name("ldp", seed=3)]
    for ablation, setting in (("no-cegar", "cegar"), ("no-blended-critic", "blended_critic")):
        job = jobs[dual_name("ldp", ablation=ablation, seed=3)]
        assert (job.seed, job.settings) == (3, base.settings | {setting: False}) != (base.seed, base.settings)


def test_a_larger_budget_repeats_only_the_jobs_that_it_changes():
    keys = {job.key for job in plan(FULL)}
    changed = [job for job in plan(FULL.model_copy(update={"updates": 10**5})) if job.key not in keys]
    assert [job.method for job in changed] == ["td3"] + ["las-td3"] * 9


def test_the_report_stands_alone_and_says_what_is_missing(tmp_path, capsys):
    assert main([*SMALL, "--out", str(tmp_path), "--only", "lqr*", "--json"]) == 0
    content = json.loads(capsys.readouterr().out)
    lqr, faster = content["controllers"]
    assert faster["steps"] < 0.6 * lqr["steps"]
    assert "td3" in content["missing"]
    page = (tmp_path / "report.html").read_text("utf-8")
    for text in (f"{lqr['cost']:.1f}", "809.5", "1.152", "Incomplete", "below the default", "not run"):
        assert text in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("data:image/png") == len(list(tmp_path.glob("figures/*.png"))) == 4


@pytest.mark.usefixtures("no_report")
def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path, monkeypatch):
    started = []

    def second_is_interrupted(description):
        started.append(json.loads(description)["name"])
        if len(started) == 2:
            raise KeyboardInterrupt
        return run_job(description)

    monkeypatch.setattr(driver, "run_job", second_is_interrupted)
    assert [main([*SMALL, "--out", str(tmp_path), "--only", "lqr*"]) for _ in range(3)] == [130, 0, 0]
    assert started == ["lqr", "lqr-task", "lqr-task"]


@pytest.mark.usefixtures("no_report")
def test_a_job_that_cannot_run_does_not_stop_the_others(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        driver, "run_job", lambda job: Answer(refusal="no") if '"lqr",' in job[:16] else run_job(job)
    )
    assert main([*SMALL, "--out", str(tmp_path), "--only", "lqr*", "--json"]) == 2
    content = json.loads(capsys.readouterr().out)
    assert (content["refused"], content["controllers"][0]["name"]) == ({"lqr": "no"}, "lqr-task")


@pytest.mark.usefixtures("no_report")
def test_nothing_of_the_user_is_replaced_unasked(tmp_path, capsys):
    def refusal(*options):
        assert main([*SMALL, "--out", str(tmp_path), "--only", "lqr", *options]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    (tmp_path / "report.html").write_text("mine")
    assert "holds other files" in refusal()
    (tmp_path / "report.html").unlink()
    assert "did you mean 'lqr'" in refusal("--only", "lqq")
    assert main([*SMALL, "--out", str(tmp_path), "--only", "lqr"]) == 0
    assert "has runs = 3" in refusal("--runs", "2")
    assert main([*SMALL, "--out", str(tmp_path), "--only", "lqr", "--runs", "2", "--force"]) == 0
    records = list(tmp_path.glob("jobs/*/outcome.json"))
    assert len(records) == 2
    for record in records:
        record.write_text("{")
    assert "is damaged" in refusal("--runs", "2")


def with_scores(path, published):
    """Results in which each job has the given numbers, and no proof."""
    folder, jobs = Folder(path), plan(FULL)
    for job in jobs:
        if row := published.get(job.name):
            cost, steps = row.cost or (1.0, 1.0), row.steps or (math.nan, 0)
            runs = {name: [m - sd, m, m + sd] for name, (m, sd) in (("cost", cost), ("steps", steps))}
            outcome = ExperimentRecord(
                job=job,
                result={"claim": None},
                history=[],
                score=Score(job.name, runs | {"convergence_rate": [row.rate] * 3}, 0.0, 0.0),
                training_seconds=0,
                evaluation_seconds=0,
            )
            folder.save(job, {MODEL: b"", RECORD: outcome.model_dump_json().encode()})
    return Results(folder, FULL, jobs)


def test_findings_and_bold_follow_the_numbers(tmp_path):
    def failures(results):
        return [claim for claim, holds, _ in findings(results).rows if holds == "no"]

    rows = {dual_name(m, beta): row for m, by_beta in thesis.BY_BETA.items() for beta, row in by_beta.items()}
    rows |= {HEADLINE[label]: row for label, row in thesis.CONTROLLERS.items()}
    results = with_scores(tmp_path, rows)
    assert failures(results) == ["LAC and LDP prove larger regions than LQR"]
    assert len(findings(results).rows) == 14
    assert isinstance(tables.performance(results).rows[4][1], tables.Best)
    assert not isinstance(tables.performance(results).rows[1][1], tables.Best)

    shutil.rmtree(tmp_path / "jobs")
    better = with_scores(tmp_path, rows | {"td3": thesis.Published(0.5, (900.0, 1.0), (600.0, 1.0))})
    assert len(failures(better)) == 5


def test_processes_answer_as_they_finish_and_end_when_abandoned(monkeypatch):
    monkeypatch.setenv("CERTKIT_THREADS", "2")
    before = set(multiprocessing.active_children())
    answers = as_they_finish(time.sleep, [3600, 0, 3600])
    assert next(answers) == (1, None)
    answers.close()
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.usefixtures("no_report")
@pytest.mark.long
def test_a_cluster_gives_the_same_numbers(tmp_path, capsys, scheduler):
    def controllers(name, *options):
        assert main([*SMALL, "--out", str(tmp_path / name), "--only", "lqr*", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["controllers"]

    assert controllers("there", "--scheduler", scheduler.scheduler_address) == controllers("here")
    assert scheduler.scheduler.n_tasks >= 2
