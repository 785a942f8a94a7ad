"""Solvers of an `InverseProblem`."""
