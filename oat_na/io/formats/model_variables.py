"""Look-up of variables in ocean model output, by CF attributes first and by usual names last."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.seawater import SalinityKind, TemperatureKind
from oat_na.io.reading import load_dataset
from oat_na.io.units import convert_values

type Criteria = Mapping[str, tuple[str, ...]]

# Salinity in these units is a mass fraction. All others, "1" included, mean about g/kg.
MASS_FRACTION_UNITS = ("kg/kg", "kg kg-1", "g/g", "msu")


class ModelFile(NamedTuple):
    """An opened file of model output, and its name in error messages."""

    dataset: xr.Dataset
    name: str


class FileVariable(NamedTuple):
    """An unloaded array without its coordinates, and the file that holds it."""

    array: xr.DataArray
    file: ModelFile

    def load(self, unit: str | None = None) -> FloatArray:
        """Load the values as float64, converted to `unit` if both it and theirs are given."""
        variable = load_dataset(self.array.variable.to_base_variable(), self.file.name)
        values = variable.values.astype(float)
        if unit and (source_unit := self.get_attribute("units")):
            return convert_values(values, source_unit, unit, self.format_name())
        return values

    def select_index(self, *index: int | slice) -> FileVariable:
        """Index the array without loading it."""
        return self._replace(array=self.array[index])

    def get_attribute(self, key: str) -> str:
        """Return an attribute as text, which is empty if it is absent."""
        return str(self.array.attrs.get(key, "")).strip()

    def format_name(self) -> str:
        """Return the file and variable name, for error messages."""
        return f"{self.file.name}: {self.array.name}"


class Quantity(NamedTuple):
    """How to recognize a variable.

    Attributes
    ----------
    criteria : mapping
        For each attribute, the values that identify the quantity, in the form of cf-xarray.
    variable_names : str
        Usual names in lower case, separated by spaces, in order of precedence.
    standard_name_pattern : str
        A variable with a usual name is skipped if it has a standard name without this pattern.
    """

    criteria: Criteria
    variable_names: str
    standard_name_pattern: str


TEMPERATURE = Quantity(
    {
        "standard_name": (
            "sea_water_temperature",
            "sea_water_potential_temperature",
            "sea_water_conservative_temperature",
        )
    },
    "temp thetao bigthetao thetao_con contemp theta water_temp t_an votemper toce toce_con "
    "temperature t",
    "(?<!air)_temp",
)
SALINITY = Quantity(
    {
        "standard_name": (
            "sea_water_salinity",
            "sea_water_practical_salinity",
            "sea_water_absolute_salinity",
            "sea_water_reference_salinity",
        )
    },
    "salt so so_abs abssalt salinity s_an vosaline soce soce_abs s",
    "sal",
)
LONGITUDE = Quantity(
    coordinate_criteria["longitude"],
    "lon_rho geolon tlong longitude lon glamt nav_lon xc",
    "(?<!grid_)lon",
)
LATITUDE = Quantity(
    coordinate_criteria["latitude"],
    "lat_rho geolat tlat latitude lat gphit nav_lat yc",
    "(?<!grid_)lat",
)
VERTICAL = Quantity(
    {
        key: coordinate_criteria["vertical"].get(key, ()) + coordinate_criteria["Z"].get(key, ())
        for key in ("standard_name", "positive", "axis", "cartesian_axis")
    },
    "depth deptht gdept_1d nav_lev z_l zl lev z rc pressure pres s_rho",
    "depth|coordinate|pressure",
)
TIME = Quantity(coordinate_criteria["T"], "ocean_time scrum_time time time_counter t", "time")
SEA_FLOOR_DEPTH = Quantity(
    {
        "standard_name": tuple(
            f"sea_floor_depth_below_{datum}" for datum in ("geoid", "mean_sea_level", "sea_surface")
        )
    },
    "h deptho depth_ocean depth bathy_metry bathymetry",
    "floor|ocean_depth|bathy",
)
CELL_THICKNESS = Quantity(
    {"standard_name": ("cell_thickness",)}, "thkcello e3t h", "cell_thickness"
)


def find_variables(files: Sequence[ModelFile], quantity: Quantity) -> list[FileVariable]:
    """Find all variables of a quantity: those that CF identifies, and then those with usual names.

    Each group is ordered by the precedence of the names, and then like `files`.
    """
    ranked = [
        (rank, get_variable(file, key))
        for file in files
        for key, variable in file.dataset.variables.items()
        if (rank := _rank_variable(key, variable.attrs, quantity))
    ]
    return [variable for _, variable in sorted(ranked, key=lambda pair: pair[0])]


def find_tracer(file: ModelFile, quantity: Quantity) -> FileVariable | None:
    """Find the variable with the most dimensions, at least 3, so as to skip a surface field."""
    variables = [each for each in find_variables([file], quantity) if each.array.ndim >= 3]
    if not variables:
        return None
    best, *others = sorted(variables, key=lambda each: -each.array.ndim)
    standard_name = best.get_attribute("standard_name")
    if str(best.array.name).lower() not in quantity.variable_names.split():
        for other in others:
            is_same_shape = other.array.dims == best.array.dims
            if is_same_shape and other.get_attribute("standard_name") == standard_name:
                raise InputError(
                    f"{best.format_name()} and {other.array.name} both have the standard name "
                    f"{standard_name}; keep one"
                )
    return best


def get_variable(file: ModelFile, key: Hashable) -> FileVariable:
    """Return the variable `key` of a file."""
    array = file.dataset[key]
    return FileVariable(array.drop_vars(array.coords), file)


def load_salinity(salinity: FileVariable) -> FloatArray:
    """Load practical salinity, or absolute salinity in g/kg."""
    return salinity.load() * (1e3 if salinity.get_attribute("units") in MASS_FRACTION_UNITS else 1)


def infer_temperature_kind(temperature: FileVariable, default: TemperatureKind) -> TemperatureKind:
    """Infer the kind of temperature from the first of the variable's labels that states it.

    The standard name of in-situ temperature is often used for any kind, so a long name
    overrides it. The variable's name does not.
    """
    labels = _get_labels(temperature)
    if labels[0] == "sea_water_temperature" and default == "in situ":
        labels.pop()
    for label in labels:
        if re.search(r"conservative|bigtheta|_con$|contemp", label):
            return "conservative"
        if re.search("potential|theta|votemper|toce", label):
            return "potential"
        if re.search("in.?situ", label):
            return "in situ"
    return default


def infer_salinity_kind(salinity: FileVariable) -> SalinityKind:
    """Infer the kind of salinity. The unit is no evidence: models label either kind "g/kg"."""
    for label in _get_labels(salinity):
        if re.search("absolute|reference.salinity|_abs$|abssalt", label):
            return "absolute"
        if "practical" in label:
            break
    return "practical"


def build_missing_error(file: ModelFile, description: str) -> InputError:
    """Build the error for a part of the grid that no input has."""
    return InputError(
        f"{file.name}: has no {description}; if the model has a grid file, add it to the inputs"
    )


def _get_labels(variable: FileVariable) -> list[str]:
    """Return the variable's descriptions in lower case, the most authoritative first."""
    labels = map(variable.get_attribute, ("standard_name", "long_name", "description"))
    return [label.lower() for label in (*labels, str(variable.array.name))]


def _rank_variable(key: Hashable, attrs: Mapping, quantity: Quantity) -> tuple[int, int] | None:
    """Return a sort key, or None if the variable is not the quantity."""
    names, name = quantity.variable_names.split(), str(key).lower()
    name_index = names.index(name) if name in names else len(names)
    if any(str(attrs.get(attribute)) in values for attribute, values in quantity.criteria.items()):
        return 0, name_index
    # Some models repeat the variable's name as its standard name, which contradicts nothing.
    standard_name = str(attrs.get("standard_name", "")).lower()
    is_other_quantity = (
        "_" in standard_name
        and standard_name != name
        and not re.search(quantity.standard_name_pattern, standard_name)
    )
    return (1, name_index) if name in names and not is_other_quantity else None
