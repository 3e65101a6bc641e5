import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pyro_tprior.estimator import VAEEstimator


def test_scikit_learns_own_checks():
    check_estimator(VAEEstimator(epochs=2, hidden=8, latent_dim=2), on_skip=None)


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
