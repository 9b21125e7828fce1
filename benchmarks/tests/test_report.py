"""That what a report says is true of its run."""

import base64
import re

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest

from twincell.benchmarks.connector import plots
from twincell.benchmarks.connector.wide import Wide
from twincell.benchmarks.report import media
from twincell.benchmarks.report.description import Description
from twincell.benchmarks.report.figures import evaluations, share, success
from twincell.benchmarks.report.page import Glossary, Media, Table, Target, Term, render
from twincell.benchmarks.report.words import introduce, task_name
from twincell.benchmarks.suite import Count, Suite, Words
from twincell.envs import ENV_IDS


def test_text_stays_text():
    nasty = '"><script>alert(1)</script>'
    blocks = [nasty, Table(nasty, {nasty: {nasty: nasty}}, nasty), Glossary(nasty, [Term(nasty, nasty, nasty)])]
    page = render(nasty, nasty, nasty, {nasty: [*blocks, Media("data:,", nasty), Media("data:video/mp4,", nasty)]})
    assert "<script" not in page and page.count("&lt;script&gt;") == 20


def test_attempts_are_not_called_episodes():
    assert success({"successes": 9, "episodes": 12}) == "9 of 12: 75.0% (46.8 to 91.1)"
    assert success({"successes": 9, "episodes": 12, "attempts": 110}).startswith("9 of 110 attempts: 8.2% (")


def test_a_tables_caption_speaks_only_of_what_it_has():
    summary = {"successes": 1, "episodes": 4, "mean_steps": 2, "failures": {"dropped": 1, "peg_proud": 2}}
    table = evaluations("", {"a": summary})
    assert "Wilson" in table.full_caption and "Cleared" not in table.full_caption
    assert table.rows["a"]["Failures"] == "peg not driven in (2), dropped (1)"
    assert "Cleared" in evaluations("", {"a": summary, "b": summary | {"cleared": 1}}).full_caption
    assert Table("", {"a": {"b": share(0, 0)}}).full_caption == ""


def test_a_bar_is_its_rate_and_interval():
    page = render("", "", "", {"": [Table("", {"a": {"b": share(9, 12)}})]})
    assert re.findall(r'style="(.*?)"', page) == ["width: 75.0%", "left: 46.8%; width: 44.3%"]


def test_every_task_is_introduced_and_a_shared_policy_once():
    tasks, policies = introduce({env_id: [None, "random"] for env_id in ENV_IDS})["What was tested"]
    assert [term.code for term in tasks.terms] == list(ENV_IDS) and not {*map(task_name, ENV_IDS)} & {*ENV_IDS}
    assert len(policies.terms) == len({term.name for term in policies.terms}) == 4
    assert all(term.text for term in (*tasks.terms, *policies.terms))


@pytest.mark.parametrize("met", [True, False])
def test_the_page_and_the_exit_status_agree_on_a_target(tmp_path, met):
    class Mine(Suite):
        count: Count = 1
        names: Words = ["a"]  # noqa: RUF012

        def measure(self, run):
            return {"clips": ["long"]}

        def report(self, results):
            return {"Results": []}

        def targets(self, results):
            return [Target("first", "1", True), Target("second", "2", met)]

    assert Mine.configured({"names": "b,c d"}).run("mine", tmp_path) is met
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r'class="(met|missed)"', page) == ["met", "met" if met else "missed"]
    assert "twincell benchmark mine --set &#39;names=b,c d&#39;<" in page and ">count=1<" in page
    assert '<link rel="icon" href="data:image/svg' in page and "long" not in (tmp_path / "results.json").read_text()


@pytest.mark.parametrize(("solved", "steps", "missed"), [(998, 5, []), (997, 5, ["99.8%"]), (998, 5.01, ["5 steps"])])
def test_each_of_a_suites_targets_is_judged_by_itself(solved, steps, missed):
    def row(successes, steps):
        return [{"successes": successes, "episodes": 1000, "success_rate": successes / 1000, "mean_steps": steps}]

    rows = {"wide": row(990, 9), "L": row(970, 9), "paper": row(solved, steps)}
    goals = [target.goal for target in Wide().targets({"rows": rows, "decision": 2.0}) if not target.met]
    assert len(goals) == len(missed) and all(words in goal for words, goal in zip(missed, goals, strict=True))


@pytest.fixture
def unsaved(monkeypatch):
    """Has each plot give its figure and its caption."""
    monkeypatch.setattr(plots, "plot", lambda figure, caption: (figure, caption))


@pytest.mark.parametrize(
    ("lengths", "said", "unsaid"),
    [([3], "one seed", "mean"), ([3, 3], "mean of 2 seeds", "as long as"), ([3, 2, 3], "as long as it trained", "one")],
)
def test_the_reward_caption_counts_the_seeds(unsaved, lengths, said, unsaid):
    _, caption = plots.rewards({"a": [{"rewards": [1.0] * length, "random_episodes": 2} for length in lengths]})
    assert said in caption and unsaid not in caption and "first 2 episodes" in caption


@pytest.mark.parametrize(
    ("last", "most", "said"), [((14, True), 14, "None failed"), ((50, False), 3, "1 failure."), ((180, True), 180, "")]
)
def test_the_start_plot_is_scaled_to_its_successes(unsaved, last, most, said):
    figure, caption = plots.starts({"a": [(4, -3, 3, True), (-1, 2, *last)]})
    axes, bar = figure.axes
    assert bar.get_ylim() == pytest.approx((1, most)) and 4 < axes.get_xlim()[1] < 4.5
    assert "2 test episodes" in caption and said in caption


@pytest.mark.parametrize(
    ("ends", "text"),
    [
        ([(2, "")], "The first 2 steps of the first test episode."),
        ([(2, "success")], "The first test episode, a success."),
        ([(2, "dropped"), (1, "")], "The first test episode, a failure (dropped), and the start of the next."),
        ([(4, "success"), (50, "timeout"), (3, "success")], "The first 3 test episodes, of which 2 succeeded."),
    ],
)
def test_a_clips_caption_tells_its_outcomes(ends, text):
    assert media.shown(ends, "test") == text


def seconds_of(url, folder):
    (path := folder / "clip.mp4").write_bytes(base64.b64decode(url.partition(",")[2]))
    return imageio_ffmpeg.count_frames_and_secs(path)[0] / 10


def test_a_clip_of_short_steps_holds_each(tmp_path):
    with gym.make("ConnectorSearch-v0", render_mode="rgb_array", max_episode_steps=3) as env:
        url, poster, ends = media.record_clip(env, "spiral", Description("", clip_episodes=2, clip_hold=5))
    assert ends == [(3, "timeout")] * 2 and poster.startswith("data:image/jpeg")
    assert seconds_of(url, tmp_path) == pytest.approx(2 * (0.6 + 2 * 0.5 + 1.5))


def test_a_clip_of_long_steps_draws_only_the_frames_that_it_keeps(tmp_path):
    class Long(gym.Env):
        metadata = {"render_fps": 10}  # noqa: RUF012
        action_space = gym.spaces.Box(-1, 1, (1,))
        observation_space = gym.spaces.Dict(x=action_space)
        on_frame, drawn = None, 0

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

        def step(self, action):
            for _ in range(39):
                self.on_frame()
            return self.observation_space.sample(), 0, False, False, {}

        def render(self):
            self.drawn += 1
            return np.zeros((32, 32, 3), np.uint8)

    url, _, ends = media.record_clip(env := Long(), "random", Description("", clip_speed=4, clip_seconds=2))
    assert ends == [(2, "")] and env.drawn == 21 and seconds_of(url, tmp_path) == pytest.approx(2.6)
