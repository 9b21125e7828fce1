"""The first half of a run: collect data, then train the encoders. Each finished piece is kept for a resume."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twincell.agents import shards
from twincell.agents.connector import collection
from twincell.agents.connector.recipes import Recipe
from twincell.agents.dataset import Trajectory, join
from twincell.agents.environments import Env
from twincell.agents.run import Row, Run, read_config
from twincell.encoders import ImageVAE, SeriesVAE, storage
from twincell.encoders.device import fitting_on
from twincell.encoders.features import AssemblyEncoder
from twincell.encoders.storage import Arrays
from twincell.encoders.training import REPORT_EVERY, fit
from twincell.encoders.vae import VAE
from twincell.envs.errors import InputError
from twincell.envs.files import write_file

Collector = Callable[[Env, int], Arrays]  # makes the visit or the assembly with an index


def pretrain(
    run: Run, env: Env, recipe: Recipe, seed: int, workers: int | None, given: Sequence[Trajectory]
) -> AssemblyEncoder:
    """Returns frozen encoders, training those that the run folder lacks.

    Args:
        run: Where to keep data and weights.
        env: The connector task.
        recipe: The settings.
        seed: The data and weights depend on it alone.
        workers: Processes that collect, each in its own copy of `env`. None says that `env` is a robot: it alone
            collects, and each visit is saved as it ends.
        given: Episodes to learn from. If there are any, nothing is collected.
    """
    if recipe.encoders:
        _copy_encoders(Path(recipe.encoders), run, recipe)
    image = series = None
    samples = join([collection.samples_in(episode) for episode in given]) if given else None
    if recipe.image_latents:
        if not ImageVAE.file_in(run.folder).exists():
            _train_image(run, env, recipe, seed, workers, samples)
        image = ImageVAE.load(run.folder).encoder
        if recipe.encoders and recipe.offset_loss and image.latents < len(env.get_wrapper_attr("full_step")):
            raise InputError(f"the image encoder of {recipe.encoders} does not see yaw; use one trained with yaw")
    if recipe.series_latents:
        if not SeriesVAE.file_in(run.folder).exists():
            data = samples or _collect(
                run, "assemblies", partial(collection.assembly, seed=seed), recipe.assemblies, 25, env, workers
            )
            torch.manual_seed(seed)
            _train(
                run, SeriesVAE(latents=recipe.series_latents), data["series"], recipe.series_steps, batch=64, decoded=64
            )
        series = SeriesVAE.load(run.folder).encoder
    return AssemblyEncoder(image, series)


def _train_image(run: Run, env: Env, recipe: Recipe, seed: int, workers: int | None, samples: Arrays | None) -> None:
    posed = env.get_wrapper_attr("is_random") and recipe.offset_loss and env.get_wrapper_attr("randomize") != "wide"
    visit = partial(
        collection.posed_visit if posed else collection.image_visit, seed=seed, images=recipe.images_per_visit
    )
    data = samples or _collect(
        run, "images", visit, math.ceil(recipe.images / recipe.images_per_visit), 250, env, workers
    )
    options: dict[str, Any] = {"decoded": 16}
    if recipe.offset_loss:
        # Labels teach the encoder most of what it needs, so only a few images a step need decoding.
        options = {"labels": collection.offset_labels(data["offset"]), "decoded": 4}
    if posed:
        # The decoder's regions have fixed shapes, so it cannot draw many connectors.
        options |= {"decoded": 0, "batch": 64, "mirror": collection.mirror_posed}
    torch.manual_seed(seed)
    latents = data["offset"].shape[1] if recipe.offset_loss else recipe.image_latents
    vae = ImageVAE(latents=latents, rigid=True, width=recipe.image_channels)
    _train(run, vae, data["image"], recipe.image_steps, **options)


def _copy_encoders(source: Path, run: Run, recipe: Recipe) -> None:
    """Copies the encoders that the recipe uses, with the tables that say what they cost."""
    for kind, data, shared in [("image", "images", ["offset_loss"]), ("series", "assemblies", [])]:
        original, copy = (folder / f"{kind}.safetensors" for folder in (source, run.folder))
        if not getattr(recipe, f"{kind}_latents") or (copy.exists() and not original.exists()):
            continue
        config = read_config(source)
        for name in ("pretrained", f"{kind}_latents", *shared):
            if config.get(name) != getattr(recipe, name):
                raise InputError(f"the encoders of {source} have {name} = {config.get(name)!r}; use its method")
        if not original.exists():
            raise InputError(f"{source} has no {kind} encoder yet; finish that run first")
        for path in filter(Path.exists, (original, copy)):
            storage.load(path, f"{kind} encoder")  # a damaged one is named, and is not copied
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise InputError(f"{run.folder} began with other encoders than those of {source}; choose another folder")
        for path in filter(Path.exists, (source / f"{data}.csv", source / f"{kind}.csv", original)):
            write_file(run.folder / path.name, path.read_bytes(), overwrite=True)


def _collect(
    run: Run, name: str, collector: Collector, count: int, per_shard: int, env: Env, workers: int | None
) -> Arrays:
    size = per_shard if workers else 1
    makers = {
        run.folder / "data" / f"{name}-{start:06d}.safetensors": partial(
            _each, collector, range(count)[start : start + size]
        )
        for start in range(0, count, size)
    }
    # A shard or two take less time than a worker does to start.
    workers = 1 if workers and len(makers) <= 2 else workers
    for path, (arrays, seconds) in shards.gather(run, makers, env, workers, f"Collecting {name}"):
        storage.save(path, name, arrays, {"seconds": seconds})

    stored = [storage.load(path, name) for path in makers]
    data = join([shard.arrays for shard in stored])
    seconds = sum(shard.description["seconds"] for shard in stored)
    run.record(name, [{"episodes": count, "env_calls": int(data["steps"].sum()), "seconds": seconds}])
    return data


def _each(collector: Collector, indices: range, env: Env) -> Arrays:
    return join([collector(env, index) for index in indices])


def _train(run: Run, vae: VAE, samples: np.ndarray, steps: int, **options: Any) -> None:
    start = time.process_time()
    rows: list[Row] = []
    label = f"Training the {vae.kind} encoder"
    with fitting_on(run.device, vae):
        for metrics in run.track(fit(vae, samples, steps, **options), label, math.ceil(steps / REPORT_EVERY)):
            rows.append({**metrics, "seconds": time.process_time() - start})
            run.record(vae.kind, rows)
    vae.save(vae.file_in(run.folder))
