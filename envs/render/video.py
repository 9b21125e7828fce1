"""Films an env."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio_ffmpeg

from twincell.envs import checks
from twincell.envs.files import refuse_existing, write_file

_OWN_PALETTE = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "quality": 6},
    ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _OWN_PALETTE]},
}


@contextmanager
def filming(env: gym.Env[Any, Any], path: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that adds `env.render()` to a new MP4 or GIF, which is saved however the block ends."""
    suffix = path.suffix.lower()
    checks.choice("the video's file type", suffix, _FORMATS)
    refuse_existing(path)
    # Fails now, and not after the last episode, if the folder cannot be written.
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        partial = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".video", dir=path.parent)), f"v{suffix}")
        writer = None

        def add_frame() -> None:
            nonlocal writer
            frame: Any = env.render()
            if writer is None:
                size, fps = frame.shape[1::-1], env.metadata["render_fps"]
                writer = imageio_ffmpeg.write_frames(partial.resolve(), size, fps=fps, **_FORMATS[suffix])
                writer.send(None)
                stack.callback(lambda: write_file(path, partial.read_bytes()))
                stack.callback(writer.close)
            writer.send(frame.tobytes())

        yield add_frame
