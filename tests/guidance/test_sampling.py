import numpy as np
import pytest
import torch
from scipy.stats import binom, binomtest, chi2, norm, truncnorm

from dynflow.core.errors import DynflowError
from dynflow.guidance import sampling
from dynflow.guidance.estimates import Estimate, effective_number


def assert_near(outcome, truth):
    assert (
        abs(np.log(outcome.estimate.value / truth)) < 3.5 * outcome.estimate.relative_error < 0.85
    )


@pytest.mark.parametrize(("level", "method"), [(1.0, "rejection"), (4.3, "splitting")])
def test_conditional_means_and_variances(gaussian, level, method):
    outcome = sampling.sample(gaussian.problem(f"x[6] > {level}"), 1000)
    x, slope = outcome.draws.values["x"].numpy(), gaussian.covariance[6]
    mean, variance = truncnorm.stats(level, np.inf)
    variances = 1 - slope**2 * (1 - variance)
    assert outcome.method == method
    assert x.shape == (1000, 12) and (x[:, 6] > level).all()
    assert outcome.effective > 300
    assert (abs(x.mean(0) - slope * mean) < 4 * np.sqrt(variances / outcome.effective)).all()
    np.testing.assert_allclose(x.var(0), variances, rtol=0.25)
    assert_near(outcome, norm.sf(level))


def test_both_sides_of_a_two_sided_event_come_back_in_proportion(gaussian):
    outcome = sampling.sample(gaussian.problem("x[3] > 4.3 or y[8] < -4500"), 1000)
    truth = norm.sf(4.3) + norm.sf(4.5)
    share = float((outcome.draws.values["x"][:, 3] > 4.3).float().mean())
    assert abs(share - norm.sf(4.3) / truth) < 3.5 * 0.45 / outcome.effective**0.5 < 0.12
    assert_near(outcome, truth)


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        ("sum(y > 1900) >= 5", binom.sf(4, 12, norm.sf(1.9))),
        ("sum(y[:6] > 1900) + sum(y[6:] > 1900) >= 5", binom.sf(4, 12, norm.sf(1.9))),
        ("longest_run(y[:5] > 1300) >= 5", norm.sf(1.3) ** 5),
        ("x[5] > 2.8 and y[3] > 2700", norm.sf(2.8) * norm.sf(2.7)),
        ("1 < x[5] < 1.00004", norm.sf(1) - norm.sf(1.00004)),
        (lambda data: data.x[:, 5] - 4.3, norm.sf(4.3)),
    ],
)
def test_awkward_events_near_one_in_100_000(gaussian, event, truth):
    assert 5e-6 < truth < 2e-5
    outcome = sampling.sample(gaussian.problem(event), 200)
    assert gaussian.problem(event).event(outcome.draws.values)[0].all()
    assert_near(outcome, truth)


def test_a_boolean_function_gives_nothing_to_climb_but_works(gaussian):
    outcome = sampling.sample(gaussian.problem(lambda data: data.x[:, 5] > 3.5), 100)
    assert (outcome.draws.values["x"][:, 5] > 3.5).all()
    assert outcome.interval[0] < norm.sf(3.5) < outcome.interval[1]


@pytest.mark.parametrize("truth", [1e-1, 1e-3, 1e-6])
def test_intervals_cover_and_are_not_too_wide(gaussian, truth):
    event, runs = f"x[6] > {norm.isf(truth)}", 20
    outcomes = [
        sampling.probability(gaussian.problem(event, seed, evaluations=25_000))
        for seed in range(runs)
    ]
    low, high = np.array([outcome.interval for outcome in outcomes]).T
    spread = np.std([np.log(outcome.estimate.value) for outcome in outcomes], ddof=1)
    assert ((low < truth) & (truth < high)).sum() >= 17
    # So few runs only bound their spread. benchmarks/events_coverage.py measures it.
    largest_spread = spread * np.sqrt((runs - 1) / chi2.ppf(0.05, runs - 1))
    assert np.log(high / low).mean() < 1.5 * 2 * 1.96 * largest_spread


def test_plain_counts_get_the_exact_binomial_interval():
    for hits in (0, 1, 37, 1000):
        exact = binomtest(hits, 1000).proportion_ci()
        assert Estimate.from_count(hits, 1000).interval == pytest.approx(tuple(exact))


def test_copies_do_not_add_to_the_effective_number():
    draws = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    family = torch.arange(1000) // 5
    assert effective_number(draws[family], family) == pytest.approx(200, rel=0.01)
    assert effective_number(draws, torch.arange(200)) == pytest.approx(200)


@pytest.mark.parametrize(
    ("event", "margin"),
    [
        ("max(x) > 100", r"-9\d\.?\d? in 'max\(x\) > 100'"),
        ("max(sin(x)) > 1.5", "-0.5"),
        ("sum(x > 0) > 12", "-inf"),
        (lambda data: data.x[:, 0] > 100, "0"),
    ],
)
def test_an_impossible_event_ends_soon_with_a_bound_and_a_margin(gaussian, event, margin):
    problem = gaussian.problem(event)
    with pytest.raises(DynflowError, match=rf"closest margin was {margin}.* is below \d"):
        sampling.sample(problem, 5000)
    assert problem.budget.spent <= 100_000
    outcome = sampling.probability(gaussian.problem(event))
    assert outcome.estimate.value == 0 < outcome.interval[1] < 1e-3


@pytest.mark.parametrize("evaluations", [1, 300, 5000, 30_000])
@pytest.mark.parametrize("level", [0, 2.5, 4])
def test_a_budget_is_kept_and_never_lets_a_sample_out_of_the_event(gaussian, evaluations, level):
    problem = gaussian.problem(f"x[6] > {level}", evaluations=evaluations)
    try:
        draws = sampling.sample(problem, 500).draws
    except DynflowError as error:
        assert "raise the budget" in str(error) and evaluations < 30_000
    else:
        assert len(draws) == 500 and (draws.values["x"][:, 6] > level).all()
    assert problem.budget.spent <= evaluations


def test_a_budget_of_time_ends_the_work(gaussian):
    outcome = sampling.probability(gaussian.problem("x[6] > 0", minutes=0.002))
    assert outcome.estimate.value == pytest.approx(0.5, abs=0.1)


def test_rejection_refuses_what_it_cannot_finish(gaussian):
    with pytest.raises(DynflowError, match=r"only \d+ of .* leave method out"):
        sampling.sample(gaussian.problem("x[6] > 3", evaluations=50_000), 1000, "rejection")


def test_the_seed_decides_the_samples_and_global_state_is_untouched(gaussian):
    before = torch.get_rng_state()
    a, b, c = (sampling.sample(gaussian.problem("x[6] > 3.6", s), 50).draws for s in (0, 0, 1))
    assert torch.equal(a.noise, b.noise) and not torch.equal(a.noise, c.noise)
    assert torch.equal(before, torch.get_rng_state())
