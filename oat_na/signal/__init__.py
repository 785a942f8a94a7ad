"""Synthesis of hydrophone records, and picking and stacking of arrivals."""
