"""A photon beam in tissue: fluence × attenuation × build-up × inverse square, with a penumbra and scatter.

Depths are radiological, in mm of water. The constants give the textbook depth dose of a 10 × 10 cm field.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_ATTENUATION_PER_MM = 0.0049  # of 6 MV primaries
_BUILD_UP_PER_MM = 0.26
_SURFACE_DOSE = 0.3
_HEAD_SCATTER, _SCATTER_PER_MM, _SCATTER_LEVELS_OFF_MM = 0.04, 0.004, 600.0
_LUNG_SPREAD = 0.45  # the share of primary dose that electrons carry sideways as the density goes to zero

Curve = Callable[[Tensor, Tensor, float], Tensor]  # depth, local density, energy → dose per fluence


@dataclass(frozen=True)
class Component:
    """A part of the dose. Its lateral kernel is a sum of Gaussians, given as (share, σ in mm)."""

    kernel: tuple[tuple[float, float], ...]
    curve: Curve
    reach_mm: float  # beyond the field's edge
    pitch_mm: float  # at which it is resolved
    is_smooth: bool = False  # enough to be computed on a coarse grid


def primary(depth_mm: Tensor, density: Tensor, energy_mv: float) -> Tensor:
    hardness = energy_mv / 6
    attenuated = torch.exp(depth_mm * (-_ATTENUATION_PER_MM * hardness**-0.45))
    return attenuated - (1 - _SURFACE_DOSE) * torch.exp(depth_mm * (-_BUILD_UP_PER_MM / hardness))


def scatter(depth_mm: Tensor, density: Tensor, energy_mv: float) -> Tensor:
    gathered = _SCATTER_PER_MM * (energy_mv / 6) ** -0.6 * depth_mm / (1 + depth_mm / _SCATTER_LEVELS_OFF_MM)
    return primary(depth_mm, density, energy_mv) * (_HEAD_SCATTER + gathered)


def _local_primary(depth_mm: Tensor, density: Tensor, energy_mv: float) -> Tensor:
    return primary(depth_mm, density, energy_mv) * (1 - _LUNG_SPREAD * (1 - density).clamp(min=0))


def _spread_primary(depth_mm: Tensor, density: Tensor, energy_mv: float) -> Tensor:
    return primary(depth_mm, density, energy_mv) * (_LUNG_SPREAD * (1 - density).clamp(min=0))


_PENUMBRA = ((0.88, 2.5), (0.12, 6.0))
_SCATTER = Component(((0.35, 12.0), (0.35, 30.0), (0.3, 80.0)), scatter, 240.0, 12.0, is_smooth=True)

QUICK = (Component(_PENUMBRA, primary, 14.0, 2.5), _SCATTER)
WITH_LUNG_SPREAD = (
    Component(_PENUMBRA, _local_primary, 14.0, 2.0),
    Component(((1.0, 9.0),), _spread_primary, 25.0, 5.0),
    _SCATTER,
)
