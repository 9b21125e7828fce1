"""The one file format for weights, checkpoints and data: safetensors with a JSON description. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from twincell.envs.errors import InputError
from twincell.envs.files import check_format, write_file

if TYPE_CHECKING:
    from torch import nn

FORMAT = 1

Arrays = dict[str, np.ndarray]


class Stored(NamedTuple):
    """What a file holds."""

    arrays: Arrays
    description: dict[str, Any]


def save(path: Path, kind: str, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> None:
    """Writes atomically, replacing any file at `path`."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "kind": kind, "sha256": _digest(contiguous, description), "description": description}
    write_file(path, safetensors.numpy.save(contiguous, {"twincell": json.dumps(header)}), overwrite=True)


def load(path: Path, kind: str) -> Stored:
    """Reads a file that `save` wrote.

    Raises:
        InputError: It is missing, damaged, of another kind or in a newer format.
    """
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["twincell"])
            check_format(path, header["format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact, found = header["sha256"] == _digest(arrays, header["description"]), header["kind"]
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        intact = False
    if not intact:
        raise InputError(
            f"{path} is damaged or is not a twincell file; restore it, or delete it and repeat the command that made it"
        )
    if found != kind:
        raise InputError(f"{path} holds {found!r}, where {kind!r} is needed")
    return Stored(arrays, header["description"])


def weights_of(module: "nn.Module") -> Arrays:
    """A network's parameters and buffers."""
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def set_weights(module: "nn.Module", arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `weights_of`."""
    import torch  # here, as collecting trials needs none

    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})


def _digest(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
