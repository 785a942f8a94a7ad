"""Quantities derived from a result: averages, temperature, metrics, plots and the report."""
