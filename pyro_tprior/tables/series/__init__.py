"""Rows in time order. A filter follows their level, volatility and correlations, and the VAE learns what is left."""
