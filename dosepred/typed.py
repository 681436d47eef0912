"""Numbers, angles and names as people type them."""

import re
import unicodedata

from dosepred.errors import UsageError

_NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)"


def parse_number(text: str, what: str, unit: str = "") -> float:
    """`50.4`, `50,4` or `50.4 Gy`. `5,040` could be either of two numbers, and is refused."""
    found = re.fullmatch(rf"\s*({_NUMBER})\s*(?:{unit})?\s*", _plain(text), re.IGNORECASE)
    if not found or re.search(r"[1-9]\d*,\d{3}$", found[1]):
        raise UsageError(f"{what} '{text}' is not a number{f' of {unit}' if unit else ''}, such as 50.4.")
    return float(found[1].replace(",", "."))


def parse_list(text: str, what: str, unit: str = "") -> tuple[float, ...]:
    """Numbers apart by commas, semicolons or spaces."""
    return tuple(parse_number(part, what, unit) for part in _parts(text, what))


def parse_angles(text: str) -> tuple[float, ...]:
    return tuple(dict.fromkeys(_angle(part, "--angles") for part in _parts(text, "--angles")))


def parse_arcs(text: str) -> tuple[tuple[float, float], ...]:
    """`START:END`, clockwise, as unwrapped angles. An arc that ends where it starts is a full circle."""
    arcs = []
    for part in _parts(re.sub(r"\s*:\s*", ":", text), "--arcs"):
        if part.count(":") != 1:
            raise UsageError(f"--arcs '{part}' is not START:END, such as 181:179.")
        start, end = (_angle(angle, "--arcs") for angle in part.split(":"))
        arcs.append((start, start + ((end - start) % 360 or 360)))
    return tuple(arcs)


def parse_target(text: str) -> tuple[str, float | None]:
    """`NAME` or `NAME=GY`. A name may itself hold `=`."""
    name, _, dose = text.rpartition("=")
    if name.strip() and re.fullmatch(rf"\s*{_NUMBER}\s*(gy)?\s*", _plain(dose), re.IGNORECASE):
        return name.strip(), parse_number(dose, "The target's dose", "Gy")
    return text.strip(), None


def _angle(text: str, what: str) -> float:
    angle = parse_number(text, what, "°")
    if abs(angle) > 360:
        raise UsageError(f"{what} {text} is not a gantry angle between -360 and 360.")
    return angle % 360


def _parts(text: str, what: str) -> list[str]:
    separators = r"[;\s]+" if ";" in text else r"[,\s]+"  # with semicolons, a comma is a decimal comma
    if parts := [part for part in re.split(separators, _plain(text).strip("[]() ")) if part]:
        return parts
    raise UsageError(f"{what} is empty.")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-")
