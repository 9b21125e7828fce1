"""`scripts/measure`, which reads its commands from the results page."""

import runpy
import subprocess
from pathlib import Path

import pytest

from twincell.benchmarks.command import parse_settings
from twincell.benchmarks.run import suites
from twincell.envs.registration import resolve

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts/measure"))


def test_the_results_page_gives_a_valid_command_for_every_suite(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINCELL_TEST_DATA", str(data := tmp_path / "my data"))
    for folder in "assemblies", "cornell", "meshes", "workshop_tools":
        (data / folder).mkdir(parents=True)
    commands = SCRIPT["commands"]().values()
    # The one that is missing tunes a baseline, and has no figure.
    assert set(suites()) - {suite for suite, *_ in commands} == {"fruit-baseline"}
    for suite, *words in commands:
        assert set(words[::2]) <= {"--set", "--out"}, suite
        pairs = [pair for flag, pair in zip(words[::2], words[1::2], strict=True) if flag == "--set"]
        resolve(suites()[suite]).configured(parse_settings(pairs))


@pytest.mark.parametrize(
    ("status", "writes", "end"), [(0, True, "done"), (1, True, "missed a target"), (1, False, "failed")]
)
def test_a_missed_target_is_told_from_an_error(tmp_path, monkeypatch, status, writes, end):
    def run(command, check):
        if writes:
            Path("results/wide/results.json").write_text("{}")
        return subprocess.CompletedProcess(command, status)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "run", run)
    Path("results/wide").mkdir(parents=True)
    assert SCRIPT["measure"]("wide", ["wide"]) == end
    assert SCRIPT["measure"]("cad", ["cad", "--set", "folder=nowhere"]) == "left out, for want of nowhere"
