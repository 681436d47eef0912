"""What a user can say about a patient when extracting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from dosepred.errors import UsageError

MAX_MARGIN_MM, MAX_FRACTIONS = 50.0, 200


@dataclass(frozen=True)
class ExtractOptions:
    """`targets` maps ROI names to gray or None, and `rois` maps channels to ROI names.

    `structures`, `plan`, `dose` and `ct` pick files; `plan` and `dose` may be "none".
    """

    protocol: str | Path | None = None
    targets: Mapping[str, float | None] = field(default_factory=dict)
    prescription_gy: float | None = None
    fractions: int | None = None
    margin_mm: float = 0.0
    rois: Mapping[str, Sequence[str]] = field(default_factory=dict)
    structures: str | Path | None = None
    plan: str | Path | None = None
    dose: str | Path | None = None
    ct: str | Path | None = None
    rasterizer: Literal["exact", "rt-utils"] = "exact"

    def __post_init__(self) -> None:
        if not 0 <= self.margin_mm <= MAX_MARGIN_MM:
            raise UsageError(f"--margin must be between 0 and {MAX_MARGIN_MM:g} mm.")
        if self.fractions is not None and not 1 <= self.fractions <= MAX_FRACTIONS:
            raise UsageError(f"--fractions must be between 1 and {MAX_FRACTIONS}.")
        if self.margin_mm and self.rasterizer != "exact":
            raise UsageError(
                "--rasterizer rt-utils draws only the structure set's own ROIs, so it cannot add --margin."
            )

    def anchored(self) -> Self:
        """With the files that exist from here as absolute paths, for workers that run elsewhere."""

        def anchor(pick: str | Path | None) -> str | Path | None:
            return Path(pick).absolute() if pick and Path(pick).is_file() else pick

        return replace(
            self,
            protocol=anchor(self.protocol),
            structures=anchor(self.structures),
            plan=anchor(self.plan),
            dose=anchor(self.dose),
            ct=anchor(self.ct),
        )
