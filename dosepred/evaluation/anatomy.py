"""What is known of a patient when doses are judged."""

from dataclasses import dataclass, field
from typing import Self

from dosepred.cases.case import Case
from dosepred.cases.matching import name_key
from dosepred.cases.protocol import Protocol
from dosepred.geometry.grid import Grid, Volume
from dosepred.geometry.raster import rasterize, volume_cc
from dosepred.geometry.roi import Roi
from dosepred.geometry.sampling import dense_mask


@dataclass(frozen=True, eq=False)
class Region:
    """A named part of the patient, as contours or as a mask."""

    name: str
    shape: Roi | Volume

    def dense_mask(self) -> Volume:
        return dense_mask(self.shape) if isinstance(self.shape, Roi) else self.shape

    def mask_on(self, grid: Grid) -> Volume:
        return (
            rasterize(self.shape, grid).interpolated(grid) if isinstance(self.shape, Roi) else self.shape.averaged(grid)
        )


@dataclass(frozen=True)
class Anatomy:
    """`targets` maps region names to prescriptions, highest first, and `organs` maps channels to region names."""

    protocol: Protocol
    regions: tuple[Region, ...] = ()
    targets: dict[str, float | None] = field(default_factory=dict)
    organs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    body: Region | None = None
    prescription_gy: float | None = None
    fractions: int | None = None
    ct: Volume | None = None

    @classmethod
    def of(cls, case: Case) -> Self:
        structures = (*case.targets, *case.organs)
        return cls(
            case.protocol,
            regions_of(case.rois) + tuple(Region(s.name, s.mask) for s in structures if not s.rois),
            {target.name: target.prescription_gy for target in case.targets},
            {organ.name: tuple(roi.name for roi in organ.rois) or (organ.name,) for organ in case.organs},
            Region("body", case.body),
            case.targets[0].prescription_gy,
            case.fractions,
            case.ct,
        )

    def groups(self) -> dict[str, tuple[str, ...]]:
        """The targets and the matched organs, each with its regions."""
        return {name: (name,) for name in self.targets} | self.organs

    def resolve(self, name: str) -> list[tuple[str, ...]]:
        """The regions that a goal means by `name`: one ROI, the parts of an organ, or each target in turn."""
        key = name_key(name)
        same = [r.name for r in self.regions if r.name.casefold() == name.casefold()]
        if same := same or [region.name for region in self.regions if name_key(region.name) == key]:
            return [(found,) for found in same]
        for organ in self.protocol.organs:
            if organ.name in self.organs and key in map(name_key, (organ.name, *organ.aliases)):
                return [self.organs[organ.name]]
        return [(target,) for target in self.targets] if key in ("target", "targets", "ptv") else []


def regions_of(rois: tuple[Roi, ...]) -> tuple[Region, ...]:
    """The ROIs that enclose something. Most do so in their middle slab, which spares measuring them all."""

    def is_solid(roi: Roi) -> bool:
        return volume_cc(Roi("", roi.slabs[len(roi.slabs) // 2 :][:1])) > 1e-6 or volume_cc(roi) > 1e-6

    return tuple(Region(roi.name, roi) for roi in rois if is_solid(roi))
