"""The manual's commands and programs run as written, and its links lead somewhere."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from certkit_cli.main import COMMANDS, main
from tests.support import ROOT, long

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "certificates" / "README.md"]
TESTED_ELSEWHERE = {"tutorial.md", "writing-a-trainer.md"}
LONG = {"real-loops", "certificates", "training", "evaluation", "certify", "horizons"}
# These take minutes, so only their options are checked. Other tests run them on a small budget.
SLOW = re.compile(r"certkit (reproduce|train (las-)?td3)")


def run_command(line):
    command, _, target = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if program == "python":
        assert (ROOT / arguments[0]).is_file()
    elif SLOW.match(line):
        importlib.import_module(COMMANDS[arguments[0]][0]).command.make_context(arguments[0], arguments[1:])
    elif program == "certkit":
        assert main(arguments) == 0, line
    else:
        assert program in ("pip", "pytest", "export") or "dreal-env" in line
    return shlex.split(target, comments=True)


def by_length(pages, slow):
    return [*(p for p in pages if p.stem not in slow), *long(*(p for p in pages if p.stem in slow))]


@pytest.mark.parametrize(
    "page", by_length([p for p in PAGES if p.name not in TESTED_ELSEWHERE], LONG), ids=lambda p: p.stem
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    run_examples(page, tmp_path, monkeypatch, capsys)


def run_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in ("benchmarks", "certificates", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        for line in block.splitlines():
            capsys.readouterr()
            for target in run_command(line):
                Path(target).write_text(capsys.readouterr().out, encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, (
                link
            )
