import numpy as np
import pandas as pd
import pytest

import pyro_tprior as tp


def test_the_formulas_of_rubin_and_of_barnard_and_rubin():
    pooled = tp.pool([1.0, 2.0, 3.0, 6.0], [2.0, 3.0, 3.0, 4.0])
    ratio = 1.25 * (14 / 3) / 3
    df = 3 * (1 + 1 / ratio) ** 2
    assert pooled == pytest.approx((3, 3 + 1.25 * 14 / 3, df, (ratio + 2 / (df + 3)) / (ratio + 1)))
    observed = 21 / 23 * 20 / (1 + ratio)
    assert tp.pool([1.0, 2.0, 3.0, 6.0], [2.0, 3.0, 3.0, 4.0], 20).df == pytest.approx(df * observed / (df + observed))
    assert tp.pool([2.0, 2.0], [1.0, 1.0]).interval() == pytest.approx((2 - 1.959964, 2 + 1.959964))


def test_intervals_cover_and_labels_stay():
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(4000, 50))
    centres = seen.mean(1, keepdims=True) + rng.normal(size=(5, 4000, 1)) / 50**0.5
    tables = np.concatenate([np.broadcast_to(seen, (5, 4000, 50)), centres + rng.normal(size=(5, 4000, 50))], -1)
    low, high = tp.pool(tables.mean(-1), np.full((5, 4000), 1 / 100)).interval(0.9)
    assert ((low < 0) & (high > 0)).mean() == pytest.approx(0.9, abs=0.02)
    each = [pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"a": 3.0, "b": 2.5})]
    assert (
        tp.pool(each, each).estimate.to_dict()
        == tp.pool(pd.DataFrame(each), each).estimate.to_dict()
        == {"a": 2, "b": 2.25}
    )


@pytest.mark.parametrize("parts", [([1.0], [1.0]), ([1.0, 2.0], [1.0]), ([1.0, 2.0], [1.0, -1.0]), ([], [])])
def test_bad_input_is_refused(parts):
    with pytest.raises(ValueError, match="pool needs"):
        tp.pool(*parts)


def test_series_are_pooled_by_label():
    estimates, variances = (
        [pd.Series({"a": 1.0, "b": 100}), pd.Series({"b": 100, "a": 1.0})],
        [pd.Series({"b": 4, "a": 1})] * 2,
    )
    pooled = tp.pool(estimates, variances)
    assert (pooled.estimate.to_dict(), pooled.variance.to_dict()) == ({"a": 1, "b": 100}, {"a": 1, "b": 4})
    with pytest.raises(ValueError, match="same labels"):
        tp.pool([estimates[0], pd.Series({"a": 1.0, "c": 2})], variances)
