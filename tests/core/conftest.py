import pytest
import torch

from dynflow.core.paths import OTPath, VEPath, VPPath


@pytest.fixture(params=[OTPath(), VPPath(), VEPath()], ids=["ot", "vp", "ve"])
def path(request):
    return request.param


class ExactMixture:
    """Equally weighted Gaussians, with the exact marginal field of a path."""

    def __init__(self, path, means, covariances):
        self.path, self.means, self.covariances = path, means.double(), covariances.double()

    def marginal(self, t):
        s = self.path.schedule(t.double()[:, None, None, None])
        identity = torch.eye(self.means.shape[1])
        covariances = s.alpha**2 * self.covariances + s.sigma**2 * identity
        means = s.alpha[..., 0] * self.means
        return torch.distributions.MultivariateNormal(means, covariances, validate_args=False)

    def log_prob(self, x):
        parts = self.marginal(torch.ones(1)).log_prob(x[:, None])
        return parts.logsumexp(1) - torch.tensor(float(len(self.means))).log()

    def draw(self, n, generator):
        part = torch.randint(len(self.means), (n,), generator=generator)
        noise = torch.randn(n, self.means.shape[1], 1, generator=generator, dtype=torch.float64)
        return self.means[part] + (torch.linalg.cholesky(self.covariances)[part] @ noise)[..., 0]

    def __call__(self, x, t, cond=None):
        parts = self.marginal(t[:1] if t.stride(0) == 0 else t)
        s = self.path.schedule(t[:, None, None])
        pull = parts.precision_matrix @ (x[:, None] - parts.mean)[..., None]
        data = self.means + s.alpha * (self.covariances @ pull)[..., 0]
        velocities = s.alpha_rate * data + s.sigma_rate * s.sigma * pull[..., 0]
        return (parts.log_prob(x[:, None]).softmax(1)[..., None] * velocities).sum(1)


@pytest.fixture
def mixture():
    """(path, dimension, components) -> a correlated mixture whose mean is zero."""

    def make(path, size, components=1):
        generator = torch.Generator().manual_seed(size)
        means = torch.randn(components, size, generator=generator)
        roots = torch.randn(components, size, size, generator=generator) / (2 * size) ** 0.5
        return ExactMixture(path, means - means.mean(0), roots @ roots.mT + 0.1 * torch.eye(size))

    return make
