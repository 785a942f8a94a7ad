"""The inverse problem, its likelihood, solvers and diagnostics."""
