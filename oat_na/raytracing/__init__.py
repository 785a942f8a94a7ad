"""Ray integration, eigenray search and travel-time Jacobians."""
