"""The vertical grid of models that give cell thicknesses: native MOM6, and NEMO on s-levels."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.io.formats.model_variables import FileVariable
from oat_na.ocean.volume import WaterMaskReader, Window

# MOM6 keeps vanished layers at 1 mm or less, and their values are not those of any water.
MIN_THICKNESS_M = 0.01

# On fixed depths, the free surface and a minority of partial cells change the thickness of a level
# by less than this ratio of its quartiles: 2 m of tide over 100 m of water.
MAX_Z_LEVEL_THICKNESS_RATIO = 1.02


@dataclass(frozen=True)
class LayerLevels:
    """The cell centres at one time step.

    Attributes
    ----------
    thickness : FileVariable
        With dimensions (level, y, x), from the surface down.
    """

    thickness: FileVariable

    def compute_level_depths(self, window: Window) -> FloatArray:
        """Return depths below the free surface in metres, with shape (level, y, x)."""
        thickness = np.nan_to_num(self.thickness.select_index(slice(None), *window).load("m"))
        depths = thickness.cumsum(axis=0) - thickness / 2
        return np.where(thickness < MIN_THICKNESS_M, np.nan, depths)

    def compute_column_depths(
        self, read_water_mask: WaterMaskReader, sea_floor_depth: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the summed thickness of the water as `Volume.bottom_depth` and `data_depth`."""
        bottom_depth = np.zeros(self.thickness.array.shape[1:])
        for level in range(len(self.thickness.array)):
            thickness = np.nan_to_num(self.thickness.select_index(level).load("m"))
            bottom_depth += thickness * read_water_mask(level)
        return bottom_depth, bottom_depth

    def has_uniform_thickness(self) -> bool:
        """Test whether a level in the upper ocean is as uniform as one on a fixed depth."""
        thickness = self.thickness.select_index(len(self.thickness.array) // 3).load()
        thickness = thickness[thickness > 0]
        if not thickness.size:
            return True
        lower_quartile, upper_quartile = np.percentile(thickness, [25, 75])
        return bool(upper_quartile < MAX_Z_LEVEL_THICKNESS_RATIO * lower_quartile)
