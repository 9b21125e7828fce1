import json
import re

import joblib
import pytest

from twincell.benchmarks.run import suites
from twincell.envs.registration import resolve


@pytest.fixture
def run_suite(monkeypatch, tmp_path):
    """Runs a suite in this process, without its clips, and gives its results and its page."""

    def run(name, **settings):
        suite = resolve(suites()[name]).configured(settings)
        monkeypatch.setattr(
            "twincell.benchmarks.report.media.record_clip", lambda *_: ("data:video/mp4,", "", [(1, "")])
        )
        with joblib.parallel_config("sequential"):
            suite.run(name, out := tmp_path / "out")
        page = (out / "report.html").read_text()
        assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href|poster)="([^"]*)', page))
        return json.loads((out / "results.json").read_text(), parse_constant=pytest.fail), page

    return run
