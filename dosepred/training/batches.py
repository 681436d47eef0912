"""Training batches. The paper's three augmentations are folded into one resampling on the training device.

Every random choice follows from the seed and the example's number, so a batch does not depend on the number of
ranks, nor on whether the run was resumed.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dosepred.geometry.grid import Shape
from dosepred.models.inputs import (
    ANATOMY,
    DOSE_SCALE,
    NO_MODE,
    NOISE_SIZE,
    Inputs,
    as_inputs,
    mode_index,
    target_radius_mm,
)
from dosepred.models.recipe import Augmentation
from dosepred.models.store import Description
from dosepred.plates.view import as_tensor
from dosepred.training.samples import TRUTH_CHANNELS, Sample

MAX_ROTATION_DEG = 30.0
_ZOOM, _SHIFT = 1.15, 0.1  # of the random resized crop; the shift is a share of the crop


@dataclass(frozen=True)
class Example:
    """The part of a sample that a crop needs. Voxel `i` from the crop's middle is at `centre + matrix @ i`."""

    values: np.ndarray
    matrix: np.ndarray
    centre: np.ndarray
    target_centre: np.ndarray
    voxel_in_radii: np.ndarray
    mode: int
    hides_angles: bool
    hides_mode: bool
    noise: np.ndarray


@dataclass(frozen=True)
class Batch:
    """`shown` is `known` with some conditions hidden. `weight` and `rois` mark only where the reference is known."""

    known: Inputs
    shown: Inputs
    reference: Tensor
    weight: Tensor
    rois: Tensor


def training_example(samples: Sequence[Sample], number: int, description: Description) -> Example:
    recipe = description.recipe
    epoch, place = divmod(number, len(samples))
    sample = samples[np.random.default_rng([recipe.seed, 0, epoch]).permutation(len(samples))[place]]
    random = np.random.default_rng([recipe.seed, 1, number])
    example = read_example(sample, description, recipe.augmentation, random)
    return replace(
        example, hides_angles=random.random() < recipe.hide_angles, hides_mode=random.random() < recipe.hide_mode
    )


def plain_example(sample: Sample, description: Description) -> Example:
    """The crop around the isocentre, with every known condition."""
    still = Augmentation(rotate=0, flip=0, resized_crop=0, roam=0)
    return read_example(sample, description, still, np.random.default_rng(0))


def read_example(
    sample: Sample, description: Description, chances: Augmentation, random: np.random.Generator
) -> Example:
    values, crop, facts = np.load(sample.path, mmap_mode="r"), np.array(description.crop), sample.facts
    spacing, shape = np.array(facts.spacing_mm), np.array(values.shape[1:])
    rotates, flips, resizes, roams = random.random(4) < (
        chances.rotate,
        chances.flip,
        chances.resized_crop,
        chances.roam,
    )
    angle = math.radians(random.uniform(-MAX_ROTATION_DEG, MAX_ROTATION_DEG)) * rotates
    cos, sin = math.cos(angle), math.sin(angle)
    rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) * spacing / spacing[:, None]
    matrix = rotation * _ZOOM ** (random.uniform(-1, 1, 3) * resizes) * (1, 1, -1 if flips else 1)
    anywhere = shape / 2 + random.uniform(-0.5, 0.5, 3) * np.maximum(shape - crop, 0)
    centre = (anywhere if roams else np.array(facts.isocentre)) + random.uniform(-_SHIFT, _SHIFT, 3) * crop * resizes
    centre = np.round(centre) - 0.5  # a crop that is only flipped or moved is not blurred

    corners = np.array(list(itertools.product(*((-n / 2, n / 2) for n in crop)))) @ matrix.T + centre
    low = np.floor(corners.min(0)).astype(int).clip(0, shape - 1)
    high = (np.ceil(corners.max(0)).astype(int) + 1).clip(low + 1, shape)
    order = np.arange(len(values))
    for i, organ in enumerate(description.protocol.organs):
        if flips and organ.mirror:
            order[len(ANATOMY) + i] = len(ANATOMY) + description.protocol.channels.index(organ.mirror)
    part = values[:, low[0] : high[0], low[1] : high[1], low[2] : high[2]][order]
    noise = random.standard_normal(NOISE_SIZE)
    return Example(
        part,
        matrix,
        centre - low,
        facts.target_centre - low,
        spacing / target_radius_mm(facts.scope.target_cc[0]),
        mode_index(facts.mode),
        False,
        False,
        noise,
    )


def make_batch(examples: Sequence[Example], crop: Shape, device: torch.device) -> Batch:
    channels, offset = map(torch.cat, zip(*(_resampled(example, crop, device) for example in examples), strict=True))
    channels, truth = channels[:, :-TRUTH_CHANNELS], channels[:, -TRUTH_CHANNELS:]
    mode, hides_angles, hides_mode = torch.tensor(
        [(e.mode, e.hides_angles, e.hides_mode) for e in examples], device=device
    ).T
    noise = as_tensor(np.stack([example.noise for example in examples]), device)
    known = as_inputs(channels, offset, mode != NO_MODE, mode, noise)
    shown = replace(
        known, has_angles=known.has_angles & (hides_angles == 0), mode=mode.masked_fill(hides_mode > 0, NO_MODE)
    )
    weight = (known.body > 0) * (truth[:, 1:2] > 0.99).float()
    rois = torch.cat([truth[:, 2:], known.anatomy[:, len(ANATOMY) :]], 1) * weight
    return Batch(known, shown, truth[:, :1] * DOSE_SCALE * weight, weight, rois)


def _resampled(example: Example, crop: Shape, device: torch.device) -> tuple[Tensor, Tensor]:
    """All channels of the crop, and the way from the target's centre in its first slice."""
    values = torch.from_numpy(example.values).to(device, non_blocking=True).float()[None]
    steps = torch.stack(
        torch.meshgrid(*(torch.arange(n, device=device) - (n - 1) / 2 for n in crop), indexing="ij"), -1
    )
    index = steps @ as_tensor(example.matrix.T, device) + as_tensor(example.centre, device)
    unit = (2 * index + 1) / index.new_tensor(values.shape[2:]) - 1
    sampled = F.grid_sample(values, unit.flip(-1)[None], align_corners=False)
    sampled = F.threshold(sampled, 1e-4, 0.0)  # rounding in the weights must not grow the body by a voxel
    offset = (index[:1] - as_tensor(example.target_centre, device)) * as_tensor(example.voxel_in_radii, device)
    return sampled, offset[..., 1:].movedim(-1, 0)[None]
