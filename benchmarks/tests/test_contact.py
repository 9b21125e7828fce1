import numpy as np
import pytest

from twincell.benchmarks.cell.contact import Contact
from twincell.benchmarks.cell.trials import episodes_on_cell, episodes_row
from twincell.real_robot.virtual.options import VirtualCellOptions


@pytest.mark.parametrize(("unseated", "force", "passed"), [(2, 44, True), (3, 44, False), (0, 46, False)])
def test_the_suite_passes_only_if_plugs_are_seated_below_the_force_limit(unseated, force, passed):
    suite = Contact(points=2)
    taps = [{"measured": plant, "least": 3.0} for plant in suite._plants()]
    trial = {"top_force": force, "limit": 45, "inserts": True, "cut_short": False}
    trials = [trial | {"solved": index >= unseated} for index in range(200)]
    assert suite.passed({"taps": taps, "tasks": {"ConnectorSearch-v0": [trials]}}) is passed


def test_an_episode_that_is_cut_short_takes_its_steps_and_is_no_failure(monkeypatch):
    actions = []

    def stay(step):
        actions.append(np.zeros(2, np.float32))
        return actions[-1]

    monkeypatch.setattr("twincell.benchmarks.cell.trials.follow", lambda policy, seed: stay)
    trials = episodes_on_cell(VirtualCellOptions(lock_step=True), range(1), steps=2)
    assert len(actions) == 2 and episodes_row(trials)["Solved"] == "0 of 1, with 1 cut short"
    suite = Contact(points=2)
    taps = [{"measured": plant, "least": 3.0} for plant in suite._plants()]
    assert suite.passed({"taps": taps, "tasks": {"ConnectorSearch-v0": [trials]}})
