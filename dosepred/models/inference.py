"""A network's dose for the whole body."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dosepred.cases.case import Case
from dosepred.geometry.beam import Beam, Mode
from dosepred.geometry.grid import Grid, Volume
from dosepred.models.inputs import (
    DOSE_SCALE,
    NOISE_SIZE,
    Inputs,
    as_inputs,
    mode_index,
    stacked_channels,
    target_radius_mm,
    window,
)
from dosepred.models.store import Model
from dosepred.plates.store import Plates, default_beams
from dosepred.plates.view import as_tensor

_TILE_VOXELS = 4_000_000
_FADE_MM = 45.0  # beyond the network's window only scatter is left, and it falls off over about this length


def network_doses(
    model: Model, case: Case, plates: Plates, beams: Sequence[Beam], mode: Mode | None, draws: int = 1
) -> Iterator[Volume]:
    """Doses as shares of the highest prescription, one for each draw of the noise. The draws are always the same."""
    network, device = model.description.recipe.network, next(model.generator.parameters()).device
    beams = beams if network.conditions else ()
    grid = window(case, network, plates.beam(beams).grid if beams else None)
    channels = as_tensor(stacked_channels(case, plates, beams, network, grid, neutral=False), device)[None]
    x, y, _ = case.target_centre_mm()
    away_mm = np.stack(np.meshgrid(grid.centres_mm(1) - y, grid.centres_mm(2) - x, indexing="ij"))
    offset = as_tensor(away_mm / target_radius_mm(case.target_mask().volume_cc()), device)[None, :, None]
    has_angles, modes = (torch.tensor([value], device=device) for value in (bool(beams), mode_index(mode)))
    base = plates.dose(beams or default_beams(case)).values if network.dose_plate else 0.0
    for draw in range(draws):
        noise = as_tensor(np.random.default_rng(draw).standard_normal((1, NOISE_SIZE)), device)
        inputs = as_inputs(channels, offset, has_angles, modes, noise)
        with torch.inference_mode():
            added = _tiled(model, inputs) / DOSE_SCALE - inputs.base_dose()
        dose = base + _on_whole_body(Volume(grid, added[0, 0].cpu().numpy()), case.grid)
        yield Volume(case.grid, dose.clip(0) * (case.body.values > 0))


def _tiled(model: Model, inputs: Inputs) -> Tensor:
    """The generator over overlapping tiles, blended towards each one's centre."""
    shape, crop = inputs.body.shape[2:], model.description.crop
    slab = (max(crop[0], _TILE_VOXELS // math.prod(shape[1:])), *shape[1:])
    tile = [min(a, b) for a, b in zip(slab, shape, strict=True)] if model.generator.is_local else crop
    total, weights = torch.zeros_like(inputs.body), torch.zeros_like(inputs.body)
    starts = [
        np.linspace(0, max(n - t, 0), math.ceil(max(n - t, 0) / (t * 0.6)) + 1).round().astype(int)
        for n, t in zip(shape, tile, strict=True)
    ]
    for corner in itertools.product(*starts):
        z, y, x = (slice(start, start + size) for start, size in zip(corner, tile, strict=True))
        size = total[..., z, y, x].shape[2:]
        padding = [extra for t, n in zip(tile[::-1], size[::-1], strict=True) for extra in (0, t - n)]
        part = replace(
            inputs,
            anatomy=F.pad(inputs.anatomy[..., z, y, x], padding),
            beams=F.pad(inputs.beams[..., z, y, x], padding),
            neutral=F.pad(inputs.neutral[..., z, y, x], padding),
            offset=F.pad(inputs.offset[..., y, x], padding[:4]),
        )
        a, b, c = (torch.hann_window(n + 2, periodic=False, device=total.device)[1:-1] for n in size)
        weight = a[:, None, None] * b[:, None] * c
        total[..., z, y, x] += weight * model.generator(part).dose[..., : size[0], : size[1], : size[2]]
        weights[..., z, y, x] += weight
    return total / weights


def _on_whole_body(added: Volume, grid: Grid) -> np.ndarray:
    inner = grid.within(
        added.grid.low_mm + np.array(grid.spacing_mm) / 2, added.grid.high_mm - np.array(grid.spacing_mm) / 2
    )
    slab = Grid((inner.shape[0], *grid.shape[1:]), grid.spacing_mm, (inner.origin_mm[0], *grid.origin_mm[1:]))
    index = np.rint((grid.centres_mm(0) - slab.origin_mm[0]) / grid.spacing_mm[0]).astype(int)
    nearest = index.clip(0, slab.shape[0] - 1)
    fade = np.exp(-np.abs(index - nearest) * grid.spacing_mm[0] / _FADE_MM, dtype=np.float32)
    return added.interpolated(slab).values[nearest] * fade[:, None, None]
