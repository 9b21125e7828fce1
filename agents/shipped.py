"""Where the shipped policies are."""

from pathlib import Path


def shipped_file(env_id: str) -> Path:
    """The weights that come with the package for a task."""
    return Path(__file__).parent / "weights" / f"{env_id}.safetensors"
