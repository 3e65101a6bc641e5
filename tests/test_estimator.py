import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pyro_tprior.estimator import VAEEstimator, VAEImputer, VAERegressor


def test_scikit_learns_own_checks():
    check_estimator(VAEEstimator(epochs=2, hidden=8, latent_dim=2), on_skip=None)


def test_the_imputer_passes_them_too():
    check_estimator(VAEImputer(epochs=1, hidden=4, compile="off"), on_skip=None)


def test_the_regressor_passes_all_but_those_on_exact_weights():
    unmet = {"check_sample_weight_equivalence_on_dense_data": "a weight acts as repeated rows only on average"}
    regressor = VAERegressor(epochs=12, decay=12, batch_size=64, hidden=16, warmup=0, compile="off")
    check_estimator(regressor, expected_failed_checks=unmet, on_skip=None)


def test_the_regressor_and_the_imputer_take_categories():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"side": rng.choice(["up", "down"], 600), "size": rng.normal(size=600)}, index=range(600, 0, -1)
    )
    y = np.where(frame.side == "up", 3, -3) + frame["size"] + 0.5 * rng.normal(size=600)
    options = {"epochs": 60, "decay": 60, "hidden": 16, "warmup": 2}
    regressor = VAERegressor(**options).fit(frame.astype({"side": "category"}), y)
    low, high = regressor.predict(frame, quantiles=[0.05, 0.95]).T
    assert regressor.score(frame, y) > 0.95 and 0.84 < y.between(low, high).mean() < 0.98
    whole = frame.assign(y=y, note=[f"call {row}" for row in range(600)], day=pd.Timestamp("2024-01-01"), blank=np.nan)
    gappy = whole.mask(rng.random(whole.shape) < 0.1)
    filled = VAEImputer(**options).fit_transform(gappy)
    assert filled.notna().all(axis=None) and (filled.side == whole.side).mean() > 0.98
    assert (filled == gappy)[gappy.notna()].all(axis=None)


def test_in_a_pipeline(rows):
    frame, labels = pd.DataFrame(rows, columns=list("abcd")), rows[:, 1] > 100
    frame.iloc[::9, 0] = np.nan
    pipeline = make_pipeline(VAEEstimator(epochs=20, latent_dim=2), LogisticRegression()).set_output(transform="pandas")
    assert pipeline.fit(frame, labels).score(frame, labels) > 0.9
    vae = pipeline[0]
    np.testing.assert_allclose(vae.inverse_transform(vae.transform(frame)), vae.run_.reconstruct(frame.to_numpy()))


def test_grid_search_prefers_the_trained_model(rows):
    assert GridSearchCV(VAEEstimator(), {"epochs": [1, 30]}, cv=2).fit(rows).best_params_ == {"epochs": 30}


def test_pyods_methods(rows):
    detector = VAEEstimator(epochs=5, contamination=0.2).fit(rows)
    assert detector.labels_.mean() == 0.2 and (detector.predict(rows) == detector.labels_).all()
    far = rows[:3] + 50 * rows.std(0)
    assert detector.predict(far).all()
    np.testing.assert_array_equal(detector.decision_function(far), detector.run_.anomaly_score(far))


def test_its_run_knows_the_columns_by_name(rows):
    frame = pd.DataFrame(rows, columns=list("abcd"))
    estimator = VAEEstimator(epochs=1).fit(frame)
    np.testing.assert_array_equal(estimator.run_.encode(frame[list("dcba")]), estimator.transform(frame))
    with pytest.raises(ValueError, match="lacks the column"):
        estimator.run_.encode(frame.rename(columns={"a": "e"}))
    with pytest.raises(ValueError, match="feature names"):
        estimator.transform(frame[list("dcba")])


def test_the_imputer_fills_a_text_column_that_is_all_gaps():
    table = pd.DataFrame({"x": np.linspace(0, 1, 60) ** 2, "word": ["a", "a", "b"] * 20})
    filled = VAEImputer(epochs=1, hidden=8).fit(table).transform(pd.DataFrame({"x": [0.5], "word": [np.nan]}))
    assert filled.word[0] in ("a", "b")


def test_a_duration_is_imputed_as_one():
    frame = pd.DataFrame({"wait": pd.to_timedelta(np.arange(60), unit="min"), "size": np.arange(60) % 7 / 3})
    frame.loc[::6, "wait"] = pd.NaT
    filled = VAEImputer(epochs=1, hidden=4, compile="off").fit_transform(frame)
    assert filled.notna().all(axis=None) and filled.dtypes.equals(frame.dtypes)
