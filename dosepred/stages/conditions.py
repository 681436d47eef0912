"""The beams and the mode that a prediction is given: what was typed, else what the plan has."""

from dataclasses import dataclass

import numpy as np

from dosepred.cases.case import Case
from dosepred.errors import UsageError
from dosepred.geometry.beam import MODES, Beam, Mode, mode_of
from dosepred.geometry.grid import triple
from dosepred.typed import parse_angles, parse_arcs


@dataclass(frozen=True)
class Conditions:
    """Gantry angles in degrees. An arc is (start, end) with the end unwrapped, so (181, 539) is 181:179."""

    angles: tuple[float, ...] = ()
    arcs: tuple[tuple[float, float], ...] = ()
    mode: Mode | None = None
    hide_angles: bool = False
    hide_mode: bool = False

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise UsageError(f"--mode is static or arc, not '{self.mode}'.")
        if self.is_typed and self.hide_angles:
            raise UsageError("--no-angles contradicts --angles and --arcs.")
        if self.mode and self.hide_mode:
            raise UsageError("--no-mode contradicts --mode.")
        if self.is_typed and self.mode not in (None, "arc" if self.arcs else "static"):
            raise UsageError(f"--mode {self.mode} contradicts {'--arcs' if self.arcs else '--angles'}.")

    @classmethod
    def parse(cls, angles: str | None, arcs: str | None) -> "Conditions":
        """From text such as `22,56,111` and `181:179`."""
        return cls(() if angles is None else parse_angles(angles), () if arcs is None else parse_arcs(arcs))

    @property
    def is_typed(self) -> bool:
        return bool(self.angles or self.arcs)

    def of(self, case: Case) -> tuple[tuple[Beam, ...], Mode | None]:
        """Typed beams take the plan's isocentre and energy where it has just one, else the target's centre and 6 MV."""
        beams = case.beams
        if self.is_typed:
            isocentres, energies = {b.isocenter_mm for b in beams}, {b.energy_mv for b in beams}
            isocentre = isocentres.pop() if len(isocentres) == 1 else triple(np.round(case.target_centre_mm(), 1))
            energy = energies.pop() if len(energies) == 1 else 6.0
            paths = [*((float(angle),) for angle in self.angles), *self.arcs]
            beams = tuple(
                Beam(path, isocentre, energy_mv=energy, patient_position=case.patient_position) for path in paths
            )
        mode = self.mode or mode_of(beams)
        return () if self.hide_angles or mode != mode_of(beams) else beams, None if self.hide_mode else mode
