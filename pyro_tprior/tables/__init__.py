"""The table model: a margin for each column, and a VAE for how the columns go together."""
