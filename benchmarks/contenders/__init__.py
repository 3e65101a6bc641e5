"""Each contender is `make(workload, prior, batch_size, data)`, and gives a function that trains one epoch.

The peers have no KL between t's, so they sample it. Ours computes it exactly.
"""

CONTENDERS = {
    "ours": ("ours", "make"),
    "stock Pyro": ("torch_peers", "stock_pyro"),
    "tuned Pyro": ("torch_peers", "tuned_pyro"),
    "eager torch": ("torch_peers", "eager_torch"),
    "NumPyro": ("numpyro_peer", "make"),
}
