"""Questions for a trained VAE: tensors in, tensors out. All of them go through its model and guide."""
