import numpy as np
import pytest
import torch
from scipy.stats import norm

from dynflow.core.errors import DynflowError
from dynflow.guidance import sampling

SCATTERED = np.full(12, np.nan)
SCATTERED[[2, 3, 9]] = 2.5, 1.5, -2.0
EVERY_STEP = 2 * np.sin(np.arange(12) / 2)


def posterior(covariance, observed, error):
    seen = np.isfinite(observed)
    gain = covariance[:, seen] @ np.linalg.inv(
        covariance[seen][:, seen] + error**2 * np.eye(seen.sum())
    )
    return gain @ np.nan_to_num(observed)[seen], np.diag(covariance - gain @ covariance[seen])


@pytest.mark.parametrize(
    ("name", "observed", "errors", "error_on_x"),
    [
        ("x", SCATTERED, {}, 0),
        ("x", SCATTERED, {"x": 0.7}, 0.7),
        ("w", EVERY_STEP, {}, 0.5),
        ("w", EVERY_STEP, {"w": 1.2}, 1.3),
    ],
)
def test_means_and_variances_match_the_gaussian_posterior(
    gaussian, name, observed, errors, error_on_x
):
    outcome = sampling.sample(gaussian.problem(observed={name: observed}, errors=errors), 1000)
    x = outcome.draws.values["x"].numpy()
    mean, variance = posterior(gaussian.covariance, observed, error_on_x)
    assert outcome.effective > 350
    assert (abs(x.mean(0) - mean) < 4 * np.sqrt(abs(variance) / 1000) + 1e-4).all()
    np.testing.assert_allclose(x.var(0), variance, rtol=0.17, atol=1e-6)


def test_an_observation_that_two_states_explain_returns_both(gaussian):
    gaussian.run = lambda z: {"x": z[..., 0], "y": (z[..., 0] - 0.2) ** 2}
    observed = np.where(np.arange(12) == 4, 1.0, np.nan)
    outcome = sampling.sample(gaussian.problem(observed={"y": observed}), 1000)
    x = outcome.draws.values["x"][:, 4].numpy()
    truth = norm.pdf(1.2) / (norm.pdf(1.2) + norm.pdf(0.8))
    assert (abs(abs(x - 0.2) - 1) < 0.6).all()
    assert abs((x > 0).mean() - truth) < 3.5 * 0.5 / outcome.effective**0.5 < 0.12


@pytest.mark.parametrize("truth", [0.3, 1e-5])
def test_events_combine_with_observations(gaussian, truth):
    mean, variance = posterior(gaussian.covariance, SCATTERED, 0)
    level = mean[6] + variance[6] ** 0.5 * norm.isf(truth)
    outcome = sampling.sample(gaussian.problem(f"x[6] > {level}", observed={"x": SCATTERED}), 200)
    x = outcome.draws.values["x"]
    assert (x[:, 6] > level).all() and (x[:, 9] == -2).all()
    assert abs(np.log(outcome.estimate.value / truth)) < 3.5 * outcome.estimate.relative_error < 0.8


def test_observations_that_the_model_cannot_make_are_refused(gaussian):
    gaussian.run = lambda z: {"x": torch.tanh(z[..., 0])}
    with pytest.raises(DynflowError, match=r"miss the observations.*observation_std"):
        sampling.sample(gaussian.problem(observed={"x": SCATTERED}), 10)


def test_a_budget_too_small_for_the_observations_is_an_error(gaussian):
    with pytest.raises(DynflowError, match="budget ended"):
        sampling.sample(gaussian.problem(observed={"w": EVERY_STEP}, evaluations=500), 10)
