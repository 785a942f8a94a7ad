"""A 150 km section in the deep sound channel, from one source to twelve hydrophones."""

import numpy as np
import xarray as xr

import oat_na

ocean = oat_na.slices(synthetic=True, count=303, length=150e3, depth=5000, spacing=50)
training_set, truth = ocean.isel(sample=slice(300)), ocean.isel(sample=slice(300, None))
moorings = xr.Dataset(
    coords={
        "source_range": 0.0,
        "source_depth": 1100.0,
        "receiver_range": 150e3,
        "receiver_depth": ("receiver", np.linspace(400, 2600, 12)),
    }
)

# Find the eigenrays of the mean field, and keep those whose ray_id is unique at their receiver.
rays = oat_na.eigenrays(training_set, moorings, bottom_bounces=0)
table = rays.to_dataframe()[["receiver_depth", "ray_id", "launch_angle", "travel_time"]]
is_unique = ~table.duplicated(["receiver_depth", "ray_id"], keep=False)
rays = rays.isel(row=is_unique.to_numpy())
print(table[is_unique])

arrivals = oat_na.simulate(truth, rays, noise=1e-3)
result = oat_na.invert(arrivals, ssp=training_set)
scores = oat_na.evaluate(result, truth)
print(f"RMSE {scores['rmse']:.2f} m/s, prior RMSE {scores['prior_rmse']:.2f} m/s")

layer = oat_na.average(result, depth=(500, 1500), range=(0, 150e3))
print(
    f"Error bar of the mean over range and 500 to 1500 m: {layer['sound_speed_std'].mean():.3f} m/s"
)
