"""Where policies' files are."""

import os
from pathlib import Path

from twincell.agents.run import POLICY_FILE


def shipped_file(env_id: str) -> Path:
    """The weights that come with the package for a task."""
    return Path(__file__).parent / "weights" / f"{env_id}.safetensors"


def policy_file(source: str | os.PathLike[str]) -> Path:
    """A run folder's policy, or the file that is named."""
    path = Path(source)
    return path / POLICY_FILE if path.is_dir() else path
