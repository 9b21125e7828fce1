"""A report's plots and clips."""

import base64
import io
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from twincell.agents.environments import Env, make_env
from twincell.agents.rollout import Step, follow, rollout
from twincell.agents.tasks import load_policy
from twincell.benchmarks.report.description import Description
from twincell.benchmarks.report.page import Media
from twincell.benchmarks.report.words import describe, failure_name, policy
from twincell.envs.devices import Image
from twincell.envs.registration import CONTINUOUS
from twincell.envs.render.video import record_video
from twincell.envs.task import outcome_of

_FIRST, _LAST = 0.6, 1.5  # s for which an episode's first and last frames stay
_STRIP = 32  # pixels above each frame, for its subtitle


def data_url(kind: str, content: bytes) -> str:
    """A file of this media type, as a page can hold it."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def photograph(image: Image) -> str:
    """An RGB image as a JPEG's data URL."""
    return data_url("image/jpeg", cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())


def new_figure(height: float) -> Figure:
    """A figure this many inches high. It is narrow enough that its text can be read on a slide or a phone."""
    return Figure(figsize=(6.4, height), layout="constrained")


def plot(figure: Figure, caption: str) -> Media:
    """A finished figure."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=200)
    return Media(data_url("image/png", picture.getvalue()), caption)


def clip(env_id: str, source: str | Path | None = None, *, name: str = "", episodes: int = 0, **keywords: Any) -> Media:
    """A video of a policy from the first seed on, whatever the outcomes, with a caption that says what it shows.

    Args:
        env_id: The task.
        source: As for `load_policy`.
        name: Of the policy, if not its usual one.
        episodes: The most to show, if not the task's usual number.
        keywords: For the env. `split` is `"test"` unless it is given.
    """
    how = describe(env_id)
    how = how._replace(clip_episodes=episodes or how.clip_episodes)
    if keywords.get("control") == CONTINUOUS:
        how = how._replace(clip_hold=1)
    with make_env(env_id, keywords | {"render_mode": "rgb_array"}, split="test") as env:
        url, poster, ends = record_clip(env, source, how)
        hold = how.clip_hold / env.metadata["render_fps"]
    speed = "real speed" if how.clip_speed == 1 else f"{how.clip_speed}× real speed"
    pace = f"Each step is held for {hold:g} s" if how.clip_hold > 1 else f"At about {speed}"
    subject = f"{how.name}: {name or policy(env_id, source).name}"
    return Media(url, f"{subject}. {shown(ends, keywords.get('split', 'test'))} {pace}.", poster)


def shown(ends: Sequence[tuple[int, str]], split: str) -> str:
    """A sentence on a clip's episodes, from the steps of each and its `outcome_of`, which is empty if it was cut."""
    (steps, outcome), whole = ends[-1], [outcome for _, outcome in ends if outcome]
    if not whole:
        return f"The first {f'{steps} steps' if steps > 1 else 'step'} of the first {split} episode."
    if len(whole) == 1:
        result = "a success" if whole == ["success"] else f"a failure ({failure_name(whole[0])})"
        text = f"The first {split} episode, {result}"
    else:
        text = f"The first {len(whole)} {split} episodes, of which {whole.count('success')} succeeded"
    return f"{text}." if outcome else f"{text}, and the start of the next."


def record_clip(env: Env, source: str | Path | None, how: Description) -> tuple[str, str, list[tuple[int, str]]]:
    """The data URLs of a clip and of its first frame, and the `ends` of its episodes, as `shown` takes them."""
    screen, actor, ends = _Subtitled(env), load_policy(env, source, transfer=True), list[tuple[int, str]]()
    fps, ticks, frames = env.metadata["render_fps"], itertools.count(1), 0

    def show(times: int) -> None:
        nonlocal frames
        screen.draw()
        frames += times
        for _ in range(times):
            add_frame()

    def tick() -> None:
        # Drawing is most of a clip's cost, so a frame that is not kept is not drawn.
        if next(ticks) % how.clip_speed == 0:
            show(how.clip_hold)

    def episode(seed: int) -> Iterator[Step]:
        for count, step in enumerate(rollout(env, follow(actor, seed), seed)):
            screen.subtitle = f"Episode {seed + 1}, step {count}" if count else f"Episode {seed + 1}"
            if step.done:
                screen.subtitle += f": {failure_name(outcome_of(step.info))}"
            if step.done or not count:
                show(round(fps * (_LAST if step.done else _FIRST)))
            else:
                tick()
            screen.subtitle = f"Episode {seed + 1}, step {count + 1}"
            yield step
            if frames >= how.clip_seconds * fps:
                return

    with tempfile.TemporaryDirectory(prefix="twincell") as folder:
        with record_video(screen, path := Path(folder, "clip.mp4")) as add_frame:
            env.set_wrapper_attr("on_frame", tick)
            while len(ends) < how.clip_episodes and frames < how.clip_seconds * fps:
                _, *steps = episode(len(ends))
                ends.append((len(steps), outcome_of(steps[-1].info) if steps and steps[-1].done else ""))
        return data_url("video/mp4", path.read_bytes()), screen.poster, ends


class _Subtitled(gym.Wrapper[Any, Any, Any, Any]):
    """Renders the frame that was last drawn, under a line of text."""

    subtitle = poster = ""

    def draw(self) -> None:
        frame = np.pad(np.asarray(self.env.render()), ((_STRIP, 0), (0, 0), (0, 0)), constant_values=28)
        cv2.putText(frame, self.subtitle, (10, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.65, (255, 255, 255), 1, cv2.LINE_AA)
        self._frame, self.poster = frame, self.poster or photograph(frame)

    def render(self) -> Any:
        return self._frame
