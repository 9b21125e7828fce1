"""The fruit suite at a tiny size, the Cornell comparison's measure, and an attempt on the virtual cell."""

import itertools
import json
from contextlib import closing

import joblib
import numpy as np
import pytest

from twincell.benchmarks import cornell, fruit, fruit_checks, fruit_report
from twincell.benchmarks.fruit_cell import attempts_on
from twincell.benchmarks.report import Media
from twincell.benchmarks.suites import run_suite
from twincell.envs.fruit import spec


def test_the_suite_reports_every_method(monkeypatch, tmp_path):
    for module, name, value in (
        (spec, "COUNTS", (1, 1)),
        (fruit, "TABLES", dict.fromkeys(fruit.TABLES, 1)),
        *((fruit, name, 1) for name in ("FEW_MARKS_TABLES", "PEEL_TABLES", "IMAGES")),
        *((fruit, name, 2) for name in ("MARKS", "IMAGE_MARKS")),
        (fruit, "CHECK_TABLES", 4),
        (fruit, "SETTINGS", {"epochs": 1}),
        (fruit_checks, "TwoStreamVgg", type("Quick", (), {"frozen": lambda _, image: image.sum()})),
        (fruit_report, "_SHOWN", 1),
        (fruit_report, "film", lambda *_: Media("data:video/mp4;base64,", "A clip")),
    ):
        monkeypatch.setattr(module, name, value)
    with joblib.parallel_config("sequential"):
        run_suite("fruit", tmp_path)
    results, page = json.loads((tmp_path / "results.json").read_text()), (tmp_path / "report.html").read_text()
    assert results["shipped"]["successes"] == 1 and results["random"]["successes"] == 0
    assert results["fully-right"]["shipped"]["successes"] == 2
    assert (results["few-marks"]["good"], results["few-marks"]["bad"]) == (1, 1)
    assert list(results["peel"]["kinds"]) == ["peel"] and results["agreement"]["best"]["finer"] == 1
    assert page.count("<img") == 1 and page.count("<video") == 2


def test_average_precision_is_the_area_under_the_curve_down_to_a_threshold():
    qualities, right = np.array([0.2, 0.9, 0.6, 0.8]), np.array([True, True, True, False])
    assert cornell.average_precision(qualities, right, 4, 0.1) == pytest.approx((1 + 2 / 3 + 3 / 4) / 4)
    assert cornell.average_precision(qualities, right, 4, 0.7) == 1 / 4


def test_a_fruit_is_delivered_on_the_virtual_cell():
    # Noise and timing differ in every run, and the policy fails one attempt in fifty, so it has three.
    with closing(attempts_on(1)) as attempts:
        assert (None, 1) in itertools.islice(attempts, 3)
