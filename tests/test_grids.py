import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from dosepred.errors import InputError
from dosepred.geometry.grid import Grid, Volume

SOURCE = Volume(Grid((9, 12, 15), (3, 2, 1.5), (-7, 4, 100)), np.random.default_rng(0).random((9, 12, 15), np.float32))


@given(st.tuples(*[st.floats(0.6, 7)] * 3), st.tuples(*[st.floats(0, 1)] * 3))
def test_interpolation_agrees_with_scipy(spacing, anchor):
    grid = Grid.covering(SOURCE.grid.low_mm - 5, SOURCE.grid.high_mm + 5, spacing, anchor)
    index = (grid.points_mm(np.arange(np.prod(grid.shape)))[:, ::-1] - SOURCE.grid.origin_mm) / SOURCE.grid.spacing_mm
    inside = ((index > -0.5001) & (index < np.array(SOURCE.grid.shape) - 0.4999)).all(axis=1)
    expected = np.where(inside, map_coordinates(SOURCE.values, index.T, order=1, mode="nearest"), np.nan)
    np.testing.assert_allclose(SOURCE.interpolated(grid, np.nan).values.ravel(), expected, atol=3e-4)


def test_averaging_is_the_mean_of_the_covered_voxels():
    coarse = SOURCE.averaged(SOURCE.grid.respaced((9, 8, 7.5)))
    np.testing.assert_allclose(coarse.values, SOURCE.values.reshape(3, 3, 3, 4, 3, 5).mean(axis=(1, 3, 5)), atol=1e-6)


def test_an_absurd_grid_is_refused_before_memory_is_taken():
    with pytest.raises(InputError, match="limit"):
        Grid.covering(0, 3000, 0.1, 0)
