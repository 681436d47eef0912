"""Protocols: the grid, the organ channels and the clinical goals of a treatment site."""

import functools
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dosepred.errors import InputError
from dosepred.storage import Record, read_toml, validate

_BUILT_IN = Path(__file__).parent / "protocols"

Spacing = Annotated[float, Field(ge=0.5, le=20)]
Size = Annotated[int, Field(ge=8, le=512, multiple_of=8)]


class Organ(Record):
    """An input channel. Earlier aliases outrank later ones."""

    name: str
    aliases: tuple[str, ...] = ()
    paired: bool = False  # a left and a right ROI are united
    mirror: str = ""  # the channel that this one becomes in a left-right flip
    sparing: float = Field(default=1.0, ge=0, le=100)  # how hard the dose plate spares it


class GoalSet(Record):
    """Goals such as `Lung V20Gy < 35%`, for courses within the ranges that their source was written for."""

    goals: tuple[str, ...]
    source: str = ""
    fractions: tuple[int, int] | None = None
    gy_per_fraction: tuple[float, float] | None = None


class Protocol(Record):
    name: str
    spacing_mm: tuple[Spacing, Spacing, Spacing] = (3.0, 2.0, 2.0)
    crop: tuple[Size, Size, Size] = (48, 128, 128)
    recognised_by: tuple[str, ...] = ()  # channels, any of which marks the site
    ruled_out_by: tuple[str, ...] = ()  # words in ROI names
    organs: tuple[Organ, ...] = ()
    goal_sets: tuple[GoalSet, ...] = ()

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(organ.name for organ in self.organs)

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if len(set(self.channels)) != len(self.channels):
            raise ValueError("two organs share a name")
        if unknown := {*self.recognised_by, *(o.mirror for o in self.organs if o.mirror)} - set(self.channels):
            raise ValueError(f"no organ is named {', '.join(sorted(unknown))}")
        return self


def load_protocol(name: str | Path) -> Protocol:
    """A built-in protocol, or a TOML file. A file may start from a built-in one with `extends = "lung"`."""
    if str(name).lower() in built_in_names():
        return _built_in(str(name).lower())
    if not Path(name).is_file():
        raise InputError(f"Protocol '{name}' is neither a file nor one of {', '.join(built_in_names())}.")
    return _read(Path(name))


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


@functools.cache
def _built_in(name: str) -> Protocol:
    return _read(_BUILT_IN / f"{name}.toml")


def _read(path: Path) -> Protocol:
    values = {"name": path.stem} | read_toml(path)
    if (base := values.pop("extends", None)) is not None:
        if base not in built_in_names():
            raise InputError(f"{path}: extends must be one of {', '.join(built_in_names())}.")
        values = _built_in(base).model_dump() | values
    return validate(Protocol, values, path)
