"""What the image and time-series VAEs share."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from twincell.encoders import storage
from twincell.envs.files import refuse_existing

Source = str | os.PathLike[str]
SHIPPED = Path(__file__).parent / "weights"


class VAE(nn.Module):
    """An encoder that gives the mean and log variance of each latent, and a way to score a latent against its input.

    Attributes:
        settings: The constructor's keywords.
        encoder: Takes a batch of raw samples, and returns the means followed by the log variances.
    """

    kind: ClassVar[str]  # names it in its file, and its file in a run folder
    settings: dict[str, Any]
    encoder: nn.Module

    def calibrate(self, samples: Tensor) -> None:
        """Takes the scale of its inputs from training samples, if it needs one."""

    @abstractmethod
    def reconstruction_loss(self, latents: Tensor, samples: Tensor) -> Tensor:
        """The negative log likelihood of each sample given its latents, up to a constant."""

    def posterior(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The latents' means and log variances."""
        mean, log_variance = self.encoder(samples).chunk(2, dim=1)
        return mean, log_variance.clamp(-14.0, 4.0)

    def save(self, path: Source) -> None:
        """Writes a new safetensors file."""
        refuse_existing(Path(path))
        storage.save(Path(path), f"{self.kind} encoder", storage.weights_of(self), self.settings)

    @classmethod
    def file_in(cls, folder: Path) -> Path:
        """Where a run folder keeps this kind of VAE."""
        return folder / f"{cls.kind}.safetensors"

    @classmethod
    def load(cls, source: Source | None = None) -> Self:
        """Reads a file, a run folder's VAE of this kind, or by default the shipped one."""
        path = SHIPPED if source is None else Path(source)
        arrays, settings = storage.load(cls.file_in(path) if path.is_dir() else path, f"{cls.kind} encoder")
        # Building a network draws initial weights, which must not disturb the caller's random stream.
        with torch.random.fork_rng([]):
            vae = cls(**settings)
        storage.set_weights(vae, arrays)
        return vae.eval().requires_grad_(False)
