"""The paper's experiments. Each pins every option, so that `train`'s defaults cannot leak in."""

from typing import Any

PINNED: dict[str, Any] = {
    "network": "linear",
    "components": 1,
    "links": False,
    "optimizer": "adam",
    "weight_decay": 0.0,
    "average": 0.0,
    "prior_scale": 1.0,
    "particles": 1,
    "kl_weight": 1.0,
    "warmup": 0,
    "hide": 0.0,
    "jitter": 0.0,
    "clip_norm": 0.0,
    "validation": 0.0,
    "patience": 0,
    "df_min": 3.0,
}
