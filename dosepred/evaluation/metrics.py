"""DVH metrics by name: Dmean, Dmin, Dmax, D95, D0.03cc, V20Gy, V95% and V20Gy[cc]."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from dosepred.errors import InputError, UsageError
from dosepred.geometry.histogram import Dvh

DEFAULT_METRICS = ("Dmean", "D99", "D95", "D1", "D0.03cc")
_NAMED = {"min": 100.0, "max": 0.0, "median": 50.0}
_FORM = re.compile(r"([dv])(\d+\.?\d*|\.\d+)(%|cc|cm3|gy|cgy|)(?:\[?(cc|%|gy)\]?)?")


@dataclass(frozen=True)
class Metric:
    """`name` is spelled as it was asked for. `at` is in `at_unit`, and the value in `unit`."""

    name: str
    kind: Literal["mean", "D", "V"]
    at: float = 0.0
    at_unit: str = ""
    unit: str = "Gy"

    @classmethod
    def parse(cls, text: str) -> Self:
        name, key = text.strip(), re.sub(r"[\s_]", "", text).casefold()
        if key.removeprefix("d") == "mean":
            return cls(name, "mean")
        if key.removeprefix("d") in _NAMED:
            return cls(name, "D", _NAMED[key.removeprefix("d")], "%")
        if found := _FORM.fullmatch(key):
            letter, at, at_unit, unit = found[1], float(found[2]), found[3].replace("cm3", "cc"), found[4]
            if letter == "d" and unit in (None, "gy") and (at_unit == "cc" or (at_unit in ("", "%") and at <= 100)):
                return cls(name, "D", at, at_unit or "%")
            if letter == "v" and at_unit != "cc" and unit != "gy":
                return cls(
                    name, "V", at / 100 if at_unit == "cgy" else at, "%" if at_unit == "%" else "Gy", unit or "%"
                )
        raise UsageError(
            f"'{name}' is not a metric. Examples: Dmean, Dmin, Dmax, D95, D0.03cc, V20Gy, V95%, V20Gy[cc]."
        )

    def of(self, dvh: Dvh, prescription_gy: float | None = None) -> float | None:
        """None for the dose to more cc than the ROI has."""
        if self.kind == "mean":
            return dvh.mean_gy()
        if self.kind == "D":
            percent = self.at if self.at_unit == "%" else 100 * self.at / dvh.volume_cc
            return dvh.dose_to(percent) if percent <= 100 else None
        level_gy = self.at if self.at_unit == "Gy" else share_of(prescription_gy, self.at, self.name)
        volume_cc = float(dvh.volume_at(level_gy))
        return volume_cc if self.unit == "cc" else min(100.0, 100 * volume_cc / dvh.volume_cc)


def share_of(prescription_gy: float | None, percent: float, what: str) -> float:
    if prescription_gy is None:
        raise InputError(f"{what} is relative to the prescription, which is unknown. Give it with --prescription GY.")
    return prescription_gy * percent / 100
