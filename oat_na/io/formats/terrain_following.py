"""The terrain-following vertical grids of the ROMS family, and CF's sigma coordinate.

The depth below the free surface ζ is −S (h + ζ), where h is the depth of the bottom and

    S = (h_c s + (h − h_c) C) / h       for Vtransform = 1,
    S = (h_c s + h C) / (h_c + h)       for Vtransform = 2.

s runs from −1 at the bottom to 0 at the surface, C(s) is the stretching function, and h_c is the
critical depth. A sigma coordinate has C = s.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.formats.model_times import select_first_time
from oat_na.io.formats.model_variables import (
    FileVariable,
    ModelFile,
    build_missing_error,
    get_variable,
)
from oat_na.ocean.volume import WaterMaskReader, Window, compute_data_depth

ROMS_LEVEL_DIM = "s_rho"
SIGMA_COORDINATE = "ocean_sigma_coordinate"
TRANSFORMS_BY_STANDARD_NAME = {
    SIGMA_COORDINATE: 1,
    "ocean_s_coordinate": 1,
    "ocean_s_coordinate_g1": 1,
    "ocean_s_coordinate_g2": 2,
}
TRANSFORMS_BY_COORDINATE_TYPE = {"OLD": 1, "NEW": 2, "SM09": 2}

# The usual names of CF's formula terms, as variables or global attributes.
TERM_NAMES = {
    "s": ("s_rho", "sc_r", "sigma_r"),
    "C": ("Cs_r", "Cs_rho"),
    "depth_c": ("hc",),
    "eta": ("zeta",),
}


class FormulaTerms:
    """The parameters of a tracer's vertical coordinate, from its own file or else from `files`."""

    def __init__(self, tracer: FileVariable, files: Sequence[ModelFile]) -> None:
        level_dim = tracer.array.dims[-3]
        self.level_count = tracer.array.shape[-3]
        self.files = [tracer.file, *files]
        self.standard_name, self._keys = "", {}
        for key, variable in tracer.file.dataset.variables.items():
            standard_name = str(variable.attrs.get("standard_name"))
            if variable.dims == (level_dim,) and standard_name in TRANSFORMS_BY_STANDARD_NAME:
                self.standard_name = standard_name
                declared = (
                    tracer.file.dataset[key].cf.formula_terms
                    if "formula_terms" in variable.attrs
                    else {}
                )
                self._keys = {"s": declared.get("sigma", key)} | declared
        self.is_terrain_following = bool(self.standard_name) or level_dim == ROMS_LEVEL_DIM

    def find_candidates(self, term: str, files: Sequence[ModelFile]) -> list[FileVariable]:
        """Find a term by the name that `formula_terms` declares, and then by its usual names."""
        keys = [self._keys.get(term), *TERM_NAMES.get(term, (term,))]
        variables = []
        for file in files:
            for key in keys:
                if key in file.dataset.variables:
                    variables.append(get_variable(file, key))
                elif key in file.dataset.attrs:
                    variables.append(
                        FileVariable(xr.DataArray(file.dataset.attrs[key], name=key), file)
                    )
        return [each for each in variables if each.array.dtype.kind in "fiub"]

    def find_term(self, term: str) -> FileVariable | None:
        """Find a term that is constant in time."""
        return next(map(select_first_time, self.find_candidates(term, self.files)), None)

    def require_term(self, term: str) -> FileVariable:
        """Return the result of `find_term`, or raise `InputError` if there is none."""
        if variable := self.find_term(term):
            return variable
        name = " or ".join(TERM_NAMES.get(term, (self._keys.get(term, term),)))
        raise build_missing_error(self.files[0], name)

    def load_s(self, files: Sequence[ModelFile], level_count: int) -> FloatArray | None:
        """Load s if it has `level_count` values. A coordinate that numbers the levels is not s."""
        for variable in map(select_first_time, self.find_candidates("s", files)):
            s = variable.load()
            if s.shape == (level_count,) and ((s >= -1) & (s <= 0)).all():
                return s
        return None


@dataclass(frozen=True)
class TerrainFollowingLevels:
    """The levels at one time step.

    Attributes
    ----------
    coordinate, stretching : ndarray, shape (level,)
        s and C.
    critical_depth : float
        h_c in metres.
    transform : {1, 2}
    bathymetry : ndarray, shape (y, x)
        h in metres.
    free_surface : FileVariable or None
        ζ with dimensions (y, x). None means 0.
    """

    coordinate: FloatArray
    stretching: FloatArray
    critical_depth: float
    transform: int
    bathymetry: FloatArray
    free_surface: FileVariable | None = None

    @classmethod
    def from_terms(cls, terms: FormulaTerms, bathymetry: FloatArray) -> TerrainFollowingLevels:
        """Load the parameters, for the levels that the tracer has."""
        s, stretching = _load_stretching(terms)
        critical_depth = 0.0
        if terms.standard_name != SIGMA_COORDINATE:
            critical_depth = float(terms.require_term("depth_c").load("m").flat[0])
        transform = _infer_transform(terms, critical_depth, bathymetry)
        return cls(s, stretching, critical_depth, transform, bathymetry)

    def compute_level_depths(self, window: Window) -> FloatArray:
        """Return depths below the free surface in metres, with shape (level, y, x)."""
        h = self.bathymetry[window]
        zeta = (
            np.nan_to_num(self.free_surface.select_index(*window).load("m"))
            if self.free_surface
            else 0
        )
        return self._compute_depth_fraction(h, np.arange(len(self.coordinate))) * (h + zeta)

    def compute_column_depths(
        self, read_water_mask: WaterMaskReader, sea_floor_depth: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return `Volume.bottom_depth` and `Volume.data_depth`. The top level gives the land."""
        order, h = self.coordinate.argsort(), self.bathymetry
        bottom_depth = np.nan_to_num(h * read_water_mask(order[-1])).clip(0)
        depths = np.nan_to_num(self._compute_depth_fraction(h, order[:2]) * h)
        return bottom_depth, compute_data_depth(bottom_depth, depths[0], depths[-1])

    def _compute_depth_fraction(self, h: FloatArray, levels: np.ndarray) -> FloatArray:
        """Return −S with shape (level, y, x)."""
        s, stretching = self.coordinate[levels, None, None], self.stretching[levels, None, None]
        with np.errstate(divide="ignore", invalid="ignore"):  # h may be 0 on land
            if self.transform == 2:
                return -(self.critical_depth * s + h * stretching) / (self.critical_depth + h)
            return -(self.critical_depth * s + (h - self.critical_depth) * stretching) / h


def _load_stretching(terms: FormulaTerms) -> tuple[FloatArray, FloatArray]:
    """Return s and C. If the levels are a subset, a global attribute or grid file has C for all."""
    file = terms.files[0]
    s = terms.load_s([file], terms.level_count)
    if s is not None and terms.standard_name == SIGMA_COORDINATE:
        return s, s
    if s is not None and terms.standard_name == "ocean_s_coordinate" and not terms.find_term("C"):
        a, b = (
            terms.require_term("a").load(),
            terms.require_term("b").load(),
        )  # Song and Haidvogel (1994)
        bottom_term = np.tanh(a * (s + 0.5)) / (2 * np.tanh(a / 2)) - 0.5
        return s, (1 - b) * np.sinh(a * s) / np.sinh(a) + b * bottom_term

    variable = terms.require_term("C")
    stretching = variable.load().ravel()
    count = len(stretching)
    is_own_variable = variable.file is file and variable.array.name in file.dataset.variables
    if s is not None and count == len(s) and is_own_variable:
        return s, stretching
    full_s = terms.load_s([variable.file], count)
    order = stretching.argsort()
    if full_s is None and count > 1 and 2 * stretching[order[0]] - stretching[order[1]] <= -1:
        full_s = (order.argsort() + 0.5) / count - 1  # C reaches the bottom, so s is uniform
    if full_s is None or (s is None and count != terms.level_count):
        raise InputError(
            f"{file.name}: has a subset of the model's levels, and no {ROMS_LEVEL_DIM} "
            "from -1 to 0 that identifies them"
        )
    if s is None:
        return full_s, stretching
    return s, np.interp(s, np.sort(full_s), stretching[order])


def _infer_transform(terms: FormulaTerms, critical_depth: float, bathymetry: FloatArray) -> int:
    """Return the transform that the files state, or else the one that their model has."""
    if variable := terms.find_term("Vtransform"):
        transform = variable.load().flat[0]
        if transform not in (1, 2):
            raise InputError(f"{variable.format_name()} is {transform:g}, and must be 1 or 2")
        return int(transform)
    if terms.standard_name:
        return TRANSFORMS_BY_STANDARD_NAME[terms.standard_name]
    for dataset, _ in terms.files:
        coordinate_type = str(dataset.attrs.get("VertCoordType")).strip()
        if coordinate_type in TRANSFORMS_BY_COORDINATE_TYPE:
            return TRANSFORMS_BY_COORDINATE_TYPE[coordinate_type]

    # UCLA ROMS has only transform 2, and writes hc as a global attribute. So does CROCO with
    # transform 1, but beside Tcline and sc_r. Transform 1 also needs hc ≤ h, up to round-off.
    attrs = terms.require_term("depth_c").file.dataset.attrs
    is_ucla = "hc" in attrs and not {"Tcline", "sc_r"} & set(attrs)
    return 2 if is_ucla or ((bathymetry > 0) & (bathymetry < 0.99 * critical_depth)).any() else 1
