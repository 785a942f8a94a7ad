"""The surrogate, the set network, the SymAE and their training."""
