"""The range of patients that a model was trained on."""

from collections.abc import Sequence
from typing import Self

from dosepred.cases.case import Case
from dosepred.geometry.beam import Beam, Mode, mode_of
from dosepred.storage import Record

_SLACK = 1.1

Range = tuple[float, float]


class Scope(Record):
    """`fields` is the range of beams in static plans, if there were any."""

    cases: int
    modes: tuple[Mode, ...]
    fields: Range | None
    couch_kicks: bool
    levels: Range
    prescription_gy: Range
    target_cc: Range

    @classmethod
    def of(cls, case: Case, beams: Sequence[Beam], mode: Mode | None = None) -> Self:
        mode = mode or mode_of(beams)
        fields, levels = len({(beam.gantry_deg, beam.couch_deg) for beam in beams}), len(set(case.levels()))
        volume = float(f"{case.target_mask().volume_cc():.2g}")
        return cls(
            cases=1,
            modes=(mode,) if mode else (),
            fields=(fields, fields) if beams and mode == "static" else None,
            couch_kicks=any(1 < beam.couch_deg % 360 < 359 for beam in beams),
            levels=(levels, levels),
            prescription_gy=(case.prescription_gy, case.prescription_gy),
            target_cc=(volume, volume),
        )

    @classmethod
    def spanning(cls, scopes: Sequence["Scope"]) -> Self:
        def span(ranges: list[Range]) -> Range:
            return min(low for low, _ in ranges), max(high for _, high in ranges)

        fields = [scope.fields for scope in scopes if scope.fields]
        return cls(
            cases=len(scopes),
            modes=tuple(sorted({mode for scope in scopes for mode in scope.modes})),
            fields=span(fields) if fields else None,
            couch_kicks=any(scope.couch_kicks for scope in scopes),
            levels=span([scope.levels for scope in scopes]),
            prescription_gy=span([scope.prescription_gy for scope in scopes]),
            target_cc=span([scope.target_cc for scope in scopes]),
        )

    def departures(self, patient: "Scope") -> list[str]:
        """The ways in which one patient lies outside this range."""
        found = [f"mode {mode} was not seen" for mode in patient.modes if mode not in self.modes]
        if patient.couch_kicks and not self.couch_kicks:
            found.append("couch kicks were not seen")
        for what, unit, seen, own, slack in (
            ("static fields", "", self.fields, patient.fields, 1.0),
            ("prescription levels", "", self.levels, patient.levels, 1.0),
            ("prescription", " Gy", self.prescription_gy, patient.prescription_gy, _SLACK),
            ("target volume", " cc", self.target_cc, patient.target_cc, _SLACK),
        ):
            if seen and own and not seen[0] / slack <= own[0] <= seen[1] * slack:
                found.append(f"{what} {own[0]:g}{unit}, against {seen[0]:g} to {seen[1]:g}{unit}")
        return found
