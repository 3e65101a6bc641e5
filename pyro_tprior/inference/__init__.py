"""The samplers and estimators that verbs share, on tensors. All that use the VAE go through its model and guide."""
