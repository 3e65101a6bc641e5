# %% [markdown]
# # Anomalies and missing values in a table
#
# A made-up log of a pump: five sensors that follow its load, gaps where readings were lost, and a few hours
# in which the pressure did not match the rest.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pyro_tprior as tp

rng = np.random.default_rng(0)
load, noise = rng.gamma(6, 1 / 6, 3000), rng.standard_t(4, (5, 3000))
truth = pd.DataFrame(
    {
        "time": pd.date_range("2025-01-01", periods=3000, freq="h"),
        "flow": 40 * load + noise[0],
        "pressure": 2 + 3 * load**2 + 0.1 * noise[1],
        "power": 900 * load**1.5 + 20 * noise[2],
        "temperature": 35 + 20 * np.log1p(load) + 0.5 * noise[3],
        "vibration": 0.2 * load + 0.01 * noise[4],
    }
)
faults = rng.choice(3000, 15, replace=False)
truth.loc[faults, "pressure"] += 3
log = truth.assign(power=truth.power.mask(rng.random(3000) < 0.15))

# %% [markdown]
# No options are needed. The time column is carried through, and missing cells are left out of the likelihood.

# %%
run = tp.train(log)
filled, scores = run.impute(log), run.anomaly_score(log)
gaps = log.power.isna()
print(f"imputed power is off by {(filled.power - truth.power)[gaps].abs().median():.0f} W (median)")
print(f"{scores.nlargest(30).index.isin(faults).sum()} of the 15 faults are among the 30 highest scores")

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.scatter(truth.power[gaps], filled.power[gaps], s=8)
left.set(xlabel="true power (W)", ylabel="imputed power (W)", title="Filled gaps")
figure.colorbar(right.scatter(log.flow, log.pressure, c=scores.clip(0, 6), s=8), label="anomaly score")
right.scatter(log.flow[faults], log.pressure[faults], s=70, facecolors="none", edgecolors="red", label="true faults")
right.set(xlabel="flow", ylabel="pressure", title="Strange rows")
right.legend()
figure.savefig("table.png")
