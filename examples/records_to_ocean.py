"""Synthesize hydrophone records, pick their travel times, and invert those for sound speed."""

import numpy as np
import xarray as xr
from scipy.signal import chirp

import oat_na

truth = xr.load_dataset(oat_na.data.path("waves/truth.nc")).isel(time=[0, 13, 26, 39])
geometry = xr.load_dataset(oat_na.data.path("waves/arrivals.nc")).isel(source=slice(1, None, 3))

lag = np.arange(400) / 4000
sweep = chirp(lag, 300, lag[-1], 1300) * np.hanning(len(lag))
replica = xr.DataArray(sweep, {"lag": lag})
records = oat_na.synthesize(truth, geometry, replica, lags=(3.2, 3.75), snr=10)

arrivals = oat_na.pick(records, replica)
result = oat_na.invert(arrivals, ssp=oat_na.data.path("waves/train.nc"))
scores = oat_na.evaluate(result, truth)
print(f"RMSE {scores['rmse']:.2f} m/s, prior RMSE {scores['prior_rmse']:.2f} m/s")
