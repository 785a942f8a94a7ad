"""A real ship survey: estimate four seafloor transponders' positions and the sound speed."""

import oat_na

site, shots, profile = oat_na.data.get("sagami")
result = oat_na.invert(shots, ssp=profile, position_std=3)

position_variables = [
    f"receiver_{axis}{suffix}" for axis in ("x", "y", "depth") for suffix in ("", "_std")
]
print(result[position_variables].to_dataframe().round(3))

# Steep rays constrain the depth mean well, and the vertical structure poorly.
depth_mean = oat_na.average(result, depth=(10, 1330))
print(f"Error bar of the depth mean: {depth_mean['sound_speed_std'].mean():.3f} m/s")
print(f"Error bar at one depth: {result['sound_speed_std'].mean():.3f} m/s")
oat_na.report(result, "survey.html")
