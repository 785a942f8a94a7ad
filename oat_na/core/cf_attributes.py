"""CF attributes of the variables that oat-na writes."""

CF_ATTRIBUTES = {
    "time": {"standard_name": "time"},
    "depth": {"standard_name": "depth", "units": "m", "positive": "down", "axis": "Z"},
    "range": {"long_name": "range along the section", "units": "m"},
    "x": {"long_name": "distance east of the origin", "units": "m", "axis": "X"},
    "y": {"long_name": "distance north of the origin", "units": "m", "axis": "Y"},
    "current_x": {"standard_name": "eastward_sea_water_velocity", "units": "m s-1"},
    "current_y": {"standard_name": "northward_sea_water_velocity", "units": "m s-1"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "sound_speed": {"standard_name": "speed_of_sound_in_sea_water", "units": "m s-1"},
    "sound_speed_std": {
        "standard_name": "speed_of_sound_in_sea_water standard_error",
        "units": "m s-1",
    },
    "salinity": {"standard_name": "sea_water_absolute_salinity", "units": "g kg-1"},
}
