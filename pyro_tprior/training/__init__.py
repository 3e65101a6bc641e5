"""From options and data to a trained VAE."""
