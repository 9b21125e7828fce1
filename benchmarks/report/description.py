"""How reports present a task. Each task's `Profile` has its own."""

from collections.abc import Mapping
from typing import NamedTuple

from twincell.benchmarks.report.page import Term


class Description(NamedTuple):
    """A task in words, and how to record it so that a viewer can follow.

    Attributes:
        name: What reports call the task, in place of its id.
        text: What the policy sees and must do, in a sentence or two.
        policies: By `--policy` name, or a suite's own key; `shipped` is the default policy.
        failures: What to call each `info["failure"]` whose own words would not tell a stranger.
        clip_episodes: The most that a clip shows.
        clip_seconds: A clip that is this long begins no further step.
        clip_speed: A clip keeps one frame in so many.
        clip_hold: For a task that draws only one frame a step, how many frames that stays for.
    """

    name: str
    text: str = ""
    policies: Mapping[str, Term] = {}
    failures: Mapping[str, str] = {}
    clip_episodes: int = 1
    clip_seconds: float = 30.0
    clip_speed: int = 1
    clip_hold: int = 1
