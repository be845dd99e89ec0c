import torch

from dynflow.core.paths import OTPath
from dynflow.core.seeding import stream

TIMES = torch.tensor([0.0, 0.02, 0.3, 0.7, 0.98, 1.0], dtype=torch.float64)
X1 = torch.randn(6, 2, 3, generator=stream(0), dtype=torch.float64)


def test_continuity_identity(path):
    sample = path.sample(X1, TIMES, stream(1))
    t = TIMES.clone().requires_grad_()
    s = path.schedule(t[:, None, None])
    log_density = torch.distributions.Normal(s.alpha * X1, s.sigma).log_prob(sample.x).sum()
    (change,) = torch.autograd.grad(log_density, t)
    found = (sample.divergence + sample.velocity * sample.score).sum((1, 2))
    torch.testing.assert_close(found, -change)


def test_the_jacobian_is_that_of_the_velocity(path):
    first, second = (path.sample(X1, TIMES, stream(seed)) for seed in (1, 2))
    torch.testing.assert_close(first.jacobian(second.x - first.x), second.velocity - first.velocity)


def test_velocity_converts_to_the_denoiser_and_the_score(path):
    sample = path.sample(X1, TIMES, stream(1))
    s = path.schedule(TIMES[:, None, None])
    torch.testing.assert_close(s.denoised(sample.x, sample.velocity), X1)
    torch.testing.assert_close(s.score(sample.x, sample.velocity), sample.score)
    v = torch.ones_like(X1)
    torch.testing.assert_close(sample.surprise(v), sample.score - s.score(sample.x, v))


def test_it_runs_from_noise_to_data(path):
    s = path.schedule(TIMES[[0, -1]])
    assert s.alpha[0] / s.sigma[0] < 0.01
    assert s.sigma[1] < 0.002
    assert abs(s.alpha[1] - 1) < 1e-5


def test_pace_is_the_rate_of_time(path):
    progress = TIMES.clone().requires_grad_()
    (rate,) = torch.autograd.grad((1 * path.time(progress)).sum(), progress)
    torch.testing.assert_close(rate, path.pace(TIMES))


def test_noise_weighting_is_the_diffusion_loss():
    path = OTPath(weighting="noise")
    sample, v = path.sample(X1, TIMES, stream(1)), torch.ones_like(X1)
    noise_error = sample.width[:, None, None] * sample.surprise(v)
    weighted = sample.weight[:, None, None] * (sample.velocity - v).square()
    torch.testing.assert_close(weighted, noise_error.square())
