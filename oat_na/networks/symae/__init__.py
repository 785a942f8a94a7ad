"""The symmetric autoencoder."""
