"""A simulated thorax with a lung tumour.

Each part is a smooth function that is positive inside, so its CT values and its contours come from one surface.
"""

from dataclasses import dataclass

import numpy as np

from dosepred.geometry.grid import Grid, Volume, shape_of
from dosepred.geometry.roi import Roi
from dosepred.geometry.tracing import trace

SPACING_MM = (3.0, 2.5, 2.5)
_EXTENT_MM = (288.0, 300.0, 420.0)
_PTV_MARGIN_MM = {"conventional": (7.0, 12.0), "sbrt": (4.0, 6.0)}
_GTV_RADIUS_MM = {"conventional": (14.0, 34.0), "sbrt": (7.0, 17.0)}


@dataclass(frozen=True)
class Thorax:
    """`side` is 1 for a tumour on the patient's left and −1 on the right."""

    hu: Volume
    rois: tuple[Roi, ...]
    side: int


def simulate_thorax(random: np.random.Generator, course: str) -> Thorax:
    shape = shape_of(np.divide(_EXTENT_MM, SPACING_MM))
    z0, y0, x0 = -(np.array(shape) - 1) / 2 * SPACING_MM
    grid = Grid(shape, SPACING_MM, (z0, y0, x0))
    z, y, x = np.ix_(*(grid.centres_mm(axis).astype(np.float32) for axis in range(3)))

    def between(low: float, high: float) -> float:
        return float(random.uniform(low, high))

    def blob(centre: tuple[float, ...], radii: tuple[float, ...], power: float = 2) -> np.ndarray:
        """About the depth in mm inside an ellipsoid, which a higher power makes boxier."""
        reach = sum(np.abs((axis - c) / r) ** power for axis, c, r in zip((x, y, z), centre, radii, strict=True))
        return (1 - reach ** (1 / power)) * min(radii)

    def tube(at_x: np.ndarray | float, at_y: np.ndarray | float, radius: float, low: float, high: float) -> np.ndarray:
        return np.minimum(radius - np.hypot(x - at_x, y - at_y), np.minimum(z - low, high - z))

    width, depth, fat = between(150, 195), between(100, 135), between(8, 26)
    taper = 1 - between(0, 0.12) * (z / 144) ** 2
    body = (1 - (np.abs(x / width / taper) ** 2.5 + np.abs(y / depth / taper) ** 2.5) ** 0.4) * depth
    wide, deep, tall = width - fat - 22, depth - fat - 18, between(150, 185)
    cage = blob((0, 0, -50), (wide, deep, tall), 2.4)
    spine_x, spine_y = between(-5, 5) * np.sin(z / 90), deep - 30 + between(0, 10) * np.cos(z / 80)
    vertebrae = tube(spine_x, spine_y, 19, -200, 200)
    cord = tube(spine_x, spine_y + 22, between(4.5, 6.5), -200, 200)
    heart = blob(
        (between(10, 30), -deep * 0.35, between(-60, -35)), (between(50, 66), between(40, 52), between(42, 54))
    )
    carina = between(15, 35)
    fork = (carina - z).clip(0)
    airways = np.maximum(*(tube(s * fork * 0.9, spine_y - 52, 9, carina - 60, 125) for s in (1, -1)))
    proximal = np.minimum(airways, 25 - np.abs(z - carina + 5))
    esophagus = tube(spine_x + between(-3, 9) + 4 * np.sin(z / 45), spine_y - 30, between(6, 9), -110, 135)
    dome = np.maximum(*(blob((s * wide / 2, 0, between(-175, -150)), (wide * 0.9, deep * 1.3, 80)) for s in (1, -1)))
    mediastinum = np.maximum(between(14, 22) - np.abs(x), np.maximum(vertebrae + 9, esophagus + 3))
    lungs = np.minimum(np.minimum(cage, z + 125), -np.maximum(np.maximum(heart + 3, dome), mediastinum))
    wall = np.minimum(np.minimum(-cage, cage + 18), np.minimum(np.abs(x) - 30, z + 110))
    wall = np.minimum(wall, body - 4)

    radius, side = between(*_GTV_RADIUS_MM[course]), int(random.choice([1, -1]))
    room = (lungs > min(radius * 0.6, 14)) & (x * side > 0) & (np.abs(z - 5) < 75) & (body > radius + 22)
    centre = tuple(grid.points_mm(random.choice(np.flatnonzero(room), 1))[0].tolist())
    gtv = blob(centre, tuple(radius * between(0.8, 1.25) for _ in range(3)))
    for _ in range(random.integers(0, 3)):
        lobe = tuple(c + between(-0.8, 0.8) * radius for c in centre)
        gtv = np.maximum(gtv, blob(lobe, (radius * between(0.5, 0.7),) * 3))
    if course == "conventional" and random.random() < 0.4:
        node = (side * between(20, 35), float(spine_y.mean()) - between(45, 65), centre[2] / 2 + between(0, 20))
        gtv = np.maximum(gtv, blob(node, (between(8, 15),) * 3))
    gtv = np.minimum(gtv, np.minimum(cage + 5, -cord - 25))
    ptv = np.minimum(gtv + between(*_PTV_MARGIN_MM[course]), body - 6)

    ribs = np.minimum(np.minimum(-cage - 2, cage + 11), 12 * np.sin((z + 0.25 * y) / 4.2) - 3)
    hu = np.full(shape, -1000, np.float32)
    for part, value in (
        (body, -90), (body - fat, 40), (np.minimum(ribs, body - 6), 450), (lungs, between(-860, -680)), (heart, 45),
        (vertebrae, 320), (cord + 6, 450), (cord + 1, 25), (airways - 2, -950), (gtv, 30),
    ):  # fmt: skip
        hu += (part / 2.5 + 0.5).clip(0, 1) * (value - hu)
    hu += random.standard_normal(shape, np.float32) * 12 * (body > 0)

    parts = {
        ("BODY", "EXTERNAL"): body,
        ("PTV", "PTV"): ptv,
        ("GTV", "GTV"): gtv,
        ("Lung_L", "ORGAN"): np.minimum(lungs, x),
        ("Lung_R", "ORGAN"): np.minimum(lungs, -x),
        ("Heart", "ORGAN"): heart,
        ("SpinalCord", "ORGAN"): cord,
        ("Esophagus", "ORGAN"): esophagus,
        ("Bronchial_Tree", "ORGAN"): airways,
        ("Bronchus_Prox", "ORGAN"): proximal,
        ("Chestwall", "ORGAN"): np.minimum(wall, x * side),
    }
    rois = (
        Roi(name, trace(Volume(grid, np.broadcast_to(part, shape)), 0.0), number, kind)
        for number, ((name, kind), part) in enumerate(parts.items(), 1)
    )
    return Thorax(Volume(grid, hu.round().clip(-1000).astype(np.int16)), tuple(rois), side)
