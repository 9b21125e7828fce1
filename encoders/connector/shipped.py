"""Which of the shipped image VAEs suits a connector."""

from typing import Any

import gymnasium as gym

from twincell.encoders.image import LEAST_SIZE, ImageVAE
from twincell.encoders.offset import OffsetVAE
from twincell.encoders.vae import SHIPPED
from twincell.envs.connector.env import ConnectorSearchEnv
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.errors import InputError


def image_vae(env: gym.Env[Any, Any]) -> ImageVAE | OffsetVAE:
    """The one for wide scenes and real cells; or for the usual scene, the paper's plug's own or that of any other."""
    task = env.unwrapped
    assert isinstance(task, ConnectorSearchEnv)
    if (size := task.observation_space["image"].shape[0]) < LEAST_SIZE:  # type: ignore[index]
        raise InputError(
            f"the shipped image encoders need image_size={LEAST_SIZE} or more, not {size}; "
            "use that, or give a run that was trained at this size as `source`"
        )
    if task.randomize == "wide" or task.cell.kind == "physical":
        return OffsetVAE.load()
    if not task.yaw and task.connector.plug.equals(CATALOGUE["power"].plug):
        return ImageVAE.load()
    vae = ImageVAE.load(SHIPPED / "image-general.safetensors")
    vae.encoder.latents = len(task.full_step)
    return vae
