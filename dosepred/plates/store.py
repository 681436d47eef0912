"""A case's plates, each made once and kept in its folder for as long as it is fresh."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from dosepred.cases.case import Case
from dosepred.cases.store import PLATES, PLATES_PICTURE, read_manifest
from dosepred.errors import InputError
from dosepred.files import digest
from dosepred.geometry.beam import Beam, Mode
from dosepred.geometry.grid import Grid, Volume, shape_of, triple
from dosepred.plates.geometric import angle_plate, beam_plate
from dosepred.plates.planner import Planner, Priorities
from dosepred.storage import load_arrays, save_arrays
from dosepred.version import VERSION

DEFAULT_STATIC_FIELDS = 7


def default_beams(case: Case, mode: Mode | None = None, angles: Sequence[float] = ()) -> tuple[Beam, ...]:
    """One full arc or, for `static`, `angles` or else even fields from 0°. Nothing comes from the plan's beams."""
    angles = angles or [360 * i / DEFAULT_STATIC_FIELDS for i in range(DEFAULT_STATIC_FIELDS)]
    paths = [(angle,) for angle in angles] if mode == "static" else [(180.0, 540.0)]
    centre = triple(np.round(case.target_centre_mm(), 1))
    return tuple(Beam(path, centre, patient_position=case.patient_position) for path in paths)


class Plates:
    """Makes plates on demand. With the case's `folder`, stored ones are reused and `save` stores those in use."""

    def __init__(self, case: Case, device: torch.device, folder: Path | None = None) -> None:
        self._case, self._device, self._folder = case, device, folder
        self._stored: dict[str, Volume] = {}
        self._used: dict[str, Volume] = {}
        self._origin = folder and read_manifest(folder).source.fingerprint
        if folder and (folder / PLATES).exists():
            with suppress(InputError):  # damaged plates are made again
                arrays, note = load_arrays(folder / PLATES)
                for key, g in json.loads(note).items():
                    grid = Grid(shape_of(g["shape"]), triple(g["spacing_mm"]), triple(g["origin_mm"]))
                    self._stored[key] = Volume(grid, arrays[key])

    def angle(self, beams: Sequence[Beam]) -> Volume:
        grid = self._case.grid
        plane = Grid((1, *grid.shape[1:]), grid.spacing_mm, grid.origin_mm)
        return Volume(
            grid, np.broadcast_to(self._get("angle", beams, lambda: angle_plate(beams, plane)).values, grid.shape)
        )

    def beam(self, beams: Sequence[Beam]) -> Volume:
        """On the box that the beams touch."""
        case = self._case
        return self._get(
            "beam", beams, lambda: beam_plate(beams, case.target_mask(), case.grid, self._device).trimmed()
        )

    def dose(self, beams: Sequence[Beam]) -> Volume:
        """As a share of the highest prescription."""
        return self._get("dose", beams, lambda: Planner(self._case, beams, self._device).dose())

    @property
    def is_stored(self) -> bool:
        """Whether the folder holds exactly the plates in use."""
        return self._used.keys() == self._stored.keys()

    def save(self) -> None:
        """Replaces the stored plates, and so outdates their picture."""
        if self._folder and not self._used.keys() <= self._stored.keys():
            (self._folder / PLATES_PICTURE).unlink(missing_ok=True)
            grids = json.dumps({key: asdict(volume.grid) for key, volume in self._used.items()})
            save_arrays(self._folder / PLATES, {key: volume.values for key, volume in self._used.items()}, grids)

    def _get(self, kind: str, beams: Sequence[Beam], make: Callable[[], Volume]) -> Volume:
        planning = (self._case.protocol.organs, Priorities()) if kind == "dose" else ()
        key = f"{kind}/{digest(VERSION, self._origin, tuple(beams), planning)}"
        if key not in self._used:
            self._used[key] = self._stored.get(key) or make()
        return self._used[key]
