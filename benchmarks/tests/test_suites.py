"""What every suite shares: settings and resuming; and the verdicts of the virtual cell's."""

from functools import partial

import pytest

from twincell.agents.run import open_run
from twincell.benchmarks import work
from twincell.benchmarks.cell.outcomes import Outcomes
from twincell.benchmarks.cell.parity import Parity
from twincell.benchmarks.cell.trials import Mishaps
from twincell.benchmarks.profile import having, profiles
from twincell.benchmarks.run import suites
from twincell.benchmarks.suite import Suite
from twincell.benchmarks.work import measure_all
from twincell.envs import ENV_IDS, InputError
from twincell.envs.registration import resolve


def test_every_reference_resolves():
    assert all(issubclass(resolve(suite), Suite) for suite in suites().values())
    assert tuple(profiles()) == tuple(having("outcomes", [])) == ENV_IDS
    assert tuple(having("load_objects", [])) == ENV_IDS[1:]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("parts", {}, "needs --set folder="),
        ("cornell", {"folder": "nowhere"}, "folder = 'nowhere'"),
        ("soak", {"minutes": "-1"}, "minutes = '-1'"),
        ("soak", {"hours": "1"}, "'minutes', 'case'"),
        ("soak", {"case": "Nuts"}, "'Fruit'"),
        ("quick", {"recipe": "{"}, "recipe = '{'"),
        ("outcomes", {"envs": "CartPole-v1"}, "'FruitGrasp-v0'"),
    ],
)
def test_a_bad_setting_is_named(run_suite, name, settings, message):
    with pytest.raises(InputError, match=message):
        run_suite(name, **settings)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: "", lambda text: "null", lambda text: text.replace("777", "778")]
)
def test_only_what_is_damaged_or_has_other_inputs_is_measured_again(tmp_path, damage):
    def measure(value):
        calls.append(value)
        return value

    calls, plan = [], {"a/b": [partial(measure, 1), partial(measure, 777)], "c": partial(measure, 3)}
    with open_run(tmp_path, {}, progress=False) as run:
        first = measure_all(run, plan, workers=1)
        (file,) = (file for file in tmp_path.glob("runs/measured-*/*.json") if '"result": 777' in file.read_text())
        file.write_text(damage(file.read_text()))
        assert measure_all(run, plan, workers=1) == first == {"a/b": [1, 777], "c": 3} and calls == [1, 777, 3, 777]
        assert measure_all(run, plan, "other", 1) == first and len(calls) == 7


def test_training_runs_from_other_code_or_recipes_are_kept_but_not_measured(tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    assert not work.resume_runs(runs, "{}")
    (runs / "policy").write_text("first")
    assert work.resume_runs(runs, "{}") and not work.resume_runs(runs, "{'episodes': 2}")
    monkeypatch.setattr(work, "fingerprint", lambda: "other")
    assert not work.resume_runs(runs, "{'episodes': 2}") and not (runs / "policy").exists()
    assert (tmp_path / "runs-earlier-1/policy").read_text() == "first"


def test_every_other_trial_has_a_mishap_even_if_faults_end_cells(run_suite, monkeypatch):
    def on_cell(options, mishaps, rng):
        for mishap in mishaps:
            yield {"mishap": mishap, "judged": not mishap, "true": mishap in (None, "harmless")}
            if mishap == "fault":
                return

    monkeypatch.setattr("twincell.benchmarks.tools.outcomes.SWEEP", Mishaps(["fault", "harmless"], on_cell))
    results, page = run_suite("outcomes", envs="ToolSweep-v0", trials=15)
    mishaps = [trial["mishap"] for batch in results["batches"]["ToolSweep-v0"] for trial in batch]
    assert mishaps == [None, "fault", None, "harmless"] * 4
    assert "0 of 4: 0.0%" in page and "4 of 12: 33.3%" in page and "missed" in page


@pytest.mark.parametrize(("false_successes", "false_failures", "passed"), [(0, 2, True), (0, 3, False), (1, 0, False)])
def test_the_targets_for_outcomes(false_successes, false_failures, passed):
    trials = [{"true": True, "judged": index >= false_failures} for index in range(100)]
    trials += [{"true": False, "judged": index < false_successes} for index in range(100)]
    assert Outcomes().passed({"batches": {"task": [trials]}}) == passed


@pytest.mark.parametrize(("differing", "passed"), [(10, True), (11, False)])
def test_a_family_of_tasks_shares_its_parity_trials_and_its_target(monkeypatch, tmp_path, differing, passed):
    def family(env_id, count, seed):
        return [{"simulated": True, "cell": env_id == "a" or seed + index >= differing} for index in range(count)]

    tasks = {"a": family, "b": family, "c": lambda _, count, seed: [{"simulated": False, "cell": False}] * count}
    monkeypatch.setattr("twincell.benchmarks.cell.parity.having", lambda *_: tasks)
    with open_run(tmp_path, {}, progress=False) as run:
        results = measure_all(run, Parity().plan(), workers=1)
    rows = Parity().report(results)["Results"][0].rows
    assert Parity().passed(results) == passed
    assert rows["a and b"]["Agree"].startswith(f"{100 - differing} of 100")
    assert list(rows["c"].values()) == ["100 of 100: 100.0% (96.3 to 100.0)", "100%", "100%"]
