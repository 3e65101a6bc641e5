"""What is measured of each run, on its test rows."""

from typing import Any

import numpy as np

from ..data import Dataset
from ..run.run import Run

HEADINGS = {
    "elbo": "ELBO",
    "log_prob": "log p(x)",
    "rmse": "RMSE",
    "ssim": "SSIM",
    "df": "df",
    "active_units": "active units",
    "parameters": "parameters",
    "seconds": "seconds",
}
# +1 where higher is better.
DIRECTIONS = {"log_prob": 1, "elbo": 1, "rmse": -1, "ssim": 1}

# Burda et al. (2016) call a unit active when its posterior mean has this variance over the data.
_ACTIVE_VARIANCE = 0.01
_LOG_PROB_CELLS = 10**7


def measure(run: Run, data: Dataset) -> dict[str, Any]:
    assert data.test is not None
    test = data.test
    measures: dict[str, Any] = {name: run.metrics[name] for name in ("elbo", "rmse", "ssim") if name in run.metrics}
    if not run.vae.latent.amortized:
        chosen = np.random.default_rng(0).permutation(len(test))[: max(1, _LOG_PROB_CELLS // run.schema.features)]
        part = test.subset(np.sort(chosen))
        measures["log_prob"] = float(np.average(run.log_prob(part), weights=part.weights))
    if "df" in run.history:
        measures["df"] = run.history.df[run.best_epoch - 1]
    return measures | {
        "active_units": int((run.encode(test).var(0) > _ACTIVE_VARIANCE).sum()),
        "parameters": sum(weight.numel() for weight in run.vae.parameters()),
        "seconds": run.history.seconds.sum(),
        "test_over_train": len(test) / len(data),
    }
