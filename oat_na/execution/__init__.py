"""Chunks, executors, checkpoints, devices and progress."""
