import pytest

from twincell.benchmarks.cell.contact import Contact


@pytest.mark.parametrize(("unseated", "force", "passed"), [(2, 44, True), (3, 44, False), (0, 46, False)])
def test_the_suite_passes_only_if_plugs_are_seated_below_the_force_limit(unseated, force, passed):
    suite = Contact(points=2)
    taps = [{"measured": plant, "least": 3.0} for plant in suite._plants()]
    trials = [{"solved": index >= unseated, "top_force": force, "limit": 45, "inserts": True} for index in range(200)]
    assert suite.passed({"taps": taps, "tasks": {"ConnectorSearch-v0": [trials]}}) is passed
