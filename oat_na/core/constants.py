"""Physical and statistical constants that several packages use."""

EARTH_RADIUS = 6.371e6  # m: the mean radius, for the spherical approximation
NOMINAL_SPEED = 1500.0  # m/s: typical of seawater, for estimates that tolerate a few per cent
MEDIAN_TO_STD = 1.4826  # 1 / Φ⁻¹(3/4): a Gaussian's std over its median absolute deviation
