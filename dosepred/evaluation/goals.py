"""Clinical goals such as `Lung V20Gy < 35%`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from dosepred.cases.protocol import Protocol
from dosepred.errors import DosepredError, InputError
from dosepred.evaluation.metrics import Metric, share_of
from dosepred.geometry.histogram import Dvh
from dosepred.storage import read_text
from dosepred.typed import parse_number

_EQUAL = 0.001  # of the limit: a dose that is normalised to its prescription meets it only to within rounding
_FORM = re.compile(
    r"(?P<roi>.+?)[\s:,;]+(?P<metric>(?:[DV]\s?[\d.]+\s?(?:%|cc|c?Gy)?(?:\s?\[\w+\])?|D?\s?(?:mean|max|min|median)))"
    r"[\s,;]*(?P<op>[<>]=?)[\s,;]*(?P<limit>[\d.,]+)\s*(?P<unit>%|cc|c?Gy|)[\s,;]*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Goal:
    """`roi` is an ROI's name, a protocol's organ, or `target` for each target. `unit` is the limit's."""

    text: str
    roi: str
    metric: Metric
    comparison: str
    limit: float
    unit: str
    source: str = ""

    @classmethod
    def parse(cls, text: str, source: str = "") -> Self:
        if not (found := _FORM.fullmatch(text.strip().replace("≤", "<=").replace("≥", ">="))):
            raise InputError(f"'{text.strip()}' is not a goal like: Lung V20Gy < 35%")
        metric, limit = Metric.parse(found["metric"]), parse_number(found["limit"], "The limit")
        unit = found["unit"].casefold().replace("gy", "Gy") or metric.unit
        if unit not in (("%", "cc") if metric.kind == "V" else ("%", "Gy", "cGy")):
            raise InputError(f"'{text.strip()}': {metric.name} is not measured in {unit}.")
        metric = replace(metric, unit=unit) if metric.kind == "V" else metric
        limit, unit = (limit / 100, "Gy") if unit == "cGy" else (limit, unit)
        return cls(text.strip(), found["roi"].strip("\"' "), metric, found["op"], limit, unit, source)

    def check(self, dvh: Dvh, prescription_gy: float | None) -> "Verdict":
        value, limit = self.metric.of(dvh, prescription_gy), self.limit
        if self.unit != self.metric.unit:
            limit = share_of(prescription_gy, limit, self.text)
        value = value or 0.0  # no dose reaches more cc than the ROI has
        excess = (value - limit) / (limit or 1) * (1 if "<" in self.comparison else -1)
        return Verdict(value, excess <= _EQUAL if "=" in self.comparison else excess < 0, excess)


@dataclass(frozen=True)
class Verdict:
    """`excess` is how far the value is on the wrong side of the limit, as a share of it."""

    value: float
    passed: bool
    excess: float


def read_goals(path: Path) -> list[Goal]:
    """One goal on each line. A line that starts with # is a comment."""
    goals = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip(" \t,;") and not line.lstrip().startswith("#"):
            try:
                goals.append(Goal.parse(line.partition("  #")[0].strip().strip('"')))
            except DosepredError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    if not goals:
        raise InputError(f"{path} has no goal. Write one on each line, like: Lung V20Gy < 35%")
    return goals


def protocol_goals(protocol: Protocol, prescription_gy: float | None, fractions: int | None) -> list[Goal]:
    """The goals whose fractionation is known to be this course's."""
    per_fraction = prescription_gy / fractions if prescription_gy and fractions else None

    def holds(span: tuple[float, float] | None, value: float | None) -> bool:
        return span is None or (value is not None and span[0] <= round(value, 3) <= span[1])

    return [
        Goal.parse(text, goals.source)
        for goals in protocol.goal_sets
        if holds(goals.fractions, fractions) and holds(goals.gy_per_fraction, per_fraction)
        for text in goals.goals
    ]
