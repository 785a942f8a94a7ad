"""Data classes and pure functions: grids, fields, rays, observations and seawater."""
