"""Sound-speed slices from ocean model volumes, from measured casts, and from a synthetic ocean."""
