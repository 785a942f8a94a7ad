"""Plumbing for files: opening, units, text tables and safe writing."""
