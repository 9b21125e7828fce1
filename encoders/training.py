"""Trains the VAEs."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from twincell.encoders.image import ImageEncoder
from twincell.encoders.muon import Muon
from twincell.encoders.offset import OffsetEncoder
from twincell.encoders.vae import VAE

Metrics = dict[str, float]

REPORT_EVERY = 50  # steps
_LABEL_WEIGHT = 1500.0  # nats per unit of error: enough that the labels win over the prior


def make_optimizers(network: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """Adam at `rate`, and for an image encoder's hidden layers Muon, which needs about half as many steps."""
    encoders = (part for part in network.modules() if isinstance(part, ImageEncoder | OffsetEncoder))
    hidden = [each for encoder in encoders for each in encoder.hidden_matrices()]
    others = [weight for weight in network.parameters() if not any(weight is matrix for matrix in hidden)]
    adam = torch.optim.Adam(others, rate, betas=(0.9, 0.99), fused=True)
    return [adam, Muon(hidden, 6.5 * rate, weight_decay=0.02)] if hidden else [adam]


class Descent:
    """Gradient steps on a network, at a `rate` that rises for 50 and falls to nothing over the last two thirds."""

    def __init__(self, network: nn.Module, steps: int, rate: float) -> None:
        self._network, self._steps = network.train().requires_grad_(True), steps
        self.optimizers = make_optimizers(network, rate)

    def run(
        self, measure: Callable[[int], tuple[dict[str, Tensor], Metrics]], done: int = 0, seed: int | None = None
    ) -> Iterator[Metrics]:
        """Yields the mean losses and metrics every `REPORT_EVERY` steps, and leaves the network frozen.

        Args:
            measure: From a step's number, counted from 1, gives a batch's losses, which are summed, and other metrics.
            done: The steps already taken, as of a report.
            seed: Restarts torch's random stream after each report, so that a resumed descent draws the same batches.
        """
        recent: list[Metrics] = []
        for step in range(done + 1, self._steps + 1):
            if seed is not None and not recent:
                torch.manual_seed(seed * 1_000_003 + step)
            losses, metrics = measure(step)
            self._network.zero_grad()
            torch.autograd.backward(list(losses.values()))
            for optimizer in self.optimizers:
                share = min(1, step / 50, 1.5 * (1 - (step - 1) / self._steps))
                optimizer.param_groups[0]["lr"] = share * optimizer.defaults["lr"]
                optimizer.step()
            recent.append({name: loss.item() for name, loss in losses.items()} | metrics)
            if step % REPORT_EVERY == 0 or step == self._steps:
                yield {"step": step, **{name: float(np.mean([row[name] for row in recent])) for name in recent[0]}}
                recent.clear()
        self._network.eval().requires_grad_(False)


def measure_losses(vae: VAE, inputs: Tensor, labels: Tensor | None, decoded: int) -> tuple[dict[str, Tensor], Tensor]:
    """The losses of one of `fit`'s batches, by name, and the latents that were sampled."""
    mean, log_variance = vae.posterior(inputs)
    latents = mean + torch.randn_like(mean) * (log_variance / 2).exp()
    losses = {"reconstruction": vae.reconstruction_loss(latents[:decoded], inputs[:decoded]).mean()} if decoded else {}
    losses["divergence"] = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
    if labels is not None:
        error = functional.smooth_l1_loss(mean[:, : labels.shape[1]], labels.to(mean.device), beta=0.02)
        losses["label"] = _LABEL_WEIGHT * error
    return losses, latents


def fit(
    vae: VAE,
    samples: np.ndarray,
    steps: int,
    *,
    labels: np.ndarray | None = None,
    batch: int = 32,
    decoded: int = 32,
    mirror: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None,
) -> Iterator[Metrics]:
    """Trains in place, from torch's global random stream. The samples stay on the CPU, wherever the VAE is.

    Args:
        vae: What to train.
        samples: Its raw inputs.
        steps: Gradient steps.
        labels: Values of about unit size, one row a sample, that the first latents are trained to equal.
        batch: Samples a step.
        decoded: How many of them are reconstructed, which is the slow part. With 0, the labels alone teach.
        mirror: Gives the mirror images of samples and their labels, which every other step then learns from.

    Yields:
        Every `REPORT_EVERY` steps, the mean losses and the standard deviation of the sampled latents.
    """
    data = torch.from_numpy(samples)
    vae.calibrate(data[torch.randint(len(data), (256,), device="cpu")])

    def measure(step: int) -> tuple[dict[str, Tensor], Metrics]:
        chosen = torch.randint(len(data), (batch,), device="cpu")
        inputs, wanted = data[chosen], None if labels is None else torch.from_numpy(labels)[chosen]
        if mirror and wanted is not None and step % 2:
            inputs, wanted = mirror(inputs, wanted)
        losses, latents = measure_losses(vae, inputs, wanted, decoded)
        return losses, {"latent_std": latents.std(0).mean().item()}

    yield from Descent(vae, steps, 3e-3).run(measure)
