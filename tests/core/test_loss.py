from dataclasses import replace

import pytest
import torch
from torch import nn

from dynflow import DynflowError, FDMLoss, OTPath
from dynflow.core.seeding import initialising, stream


class Attention(nn.Module):
    """A user's network, with the layers whose higher derivatives are traps in torch."""

    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Linear(4, 8), nn.Linear(8, 2)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", batch_first=True)

    def forward(self, x, t, cond):
        extras = torch.stack([t, cond["level"]], 1)[:, None].expand(-1, x.shape[1], -1)
        return self.leave(self.layer(self.enter(torch.cat([x, extras], 2))))


@pytest.fixture
def problem():
    with initialising(stream(0)):
        net = Attention().double()
    x1 = torch.randn(6, 3, 2, generator=stream(1), dtype=torch.float64)
    return net, x1, {"level": x1[:, 0, 0].sin()}


@pytest.mark.parametrize(
    "settings",
    [
        {"divergence_weight": 0},
        {},
        {"fraction": 0.5},
        {"differences": True},
        {"estimator": "squared"},
        {"estimator": "paper"},
    ],
    ids=str,
)
def test_gradients_match_finite_differences(problem, settings, monkeypatch):
    net, x1, cond = problem
    loss, stopped, detach = FDMLoss(**settings), [], torch.Tensor.detach

    def record(tensor):
        stopped.append(detach(tensor).clone())
        return detach(tensor)

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "detach", record)
        total = loss(net, x1, cond, generator=stream(2)).total
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(total, list(net.parameters()))])
    start = nn.utils.parameters_to_vector(net.parameters()).detach()
    direction = torch.randn(len(start), generator=stream(3), dtype=torch.float64)

    def moved(step):
        nn.utils.vector_to_parameters(start + step * direction, net.parameters())
        held = iter(stopped)  # the stopped terms keep their values
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "detach", lambda _: next(held).clone())
            return loss(net, x1, cond, generator=stream(2)).total.item()

    expected = (moved(1e-6) - moved(-1e-6)) / 2e-6
    assert float(gradient @ direction) == pytest.approx(expected, rel=1e-5)


def gradient_in_standard_errors(loss, exact, stretch=0.0, batches=24):
    """The mean gradient of the divergence term in a perturbation of the true field."""
    size, gradients = exact.means.shape[1], []
    for batch in range(batches):
        change = (stretch * torch.eye(size, dtype=torch.float64)).requires_grad_()

        def field(x, t, cond, change=change):
            s = loss.path.schedule(t[:, None])
            return exact(x, t) + s.cross * s.sigma / s.spread**2 * (x / s.spread @ change).tanh()

        term = loss(field, exact.draw(256, stream(batch)), generator=stream(batch, 1)).divergence
        (gradient,) = torch.autograd.grad(term, change)
        gradients.append(torch.cat([gradient.flatten(), gradient.trace()[None]]))
    gradients = torch.stack(gradients)
    return gradients.mean(0) / (gradients.std(0) / batches**0.5 + 1e-12)


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (8, {}),
        (8, {"differences": True}),
        (8, {"estimator": "squared"}),
        (20, {"estimator": "squared"}),  # with the stochastic trace
    ],
    ids=str,
)
def test_the_true_field_is_a_fixed_point(mixture, path, size, settings):
    loss, exact = FDMLoss(path, **settings), mixture(path, size)
    errors = gradient_in_standard_errors(loss, exact)
    assert errors.square().mean() < 1.8
    assert errors[-1].abs() < 3.5


@pytest.mark.parametrize("estimator", ["jacobian", "squared"])
def test_a_wrong_field_is_pulled_back(mixture, estimator):
    loss = FDMLoss(estimator=estimator)
    assert gradient_in_standard_errors(loss, mixture(loss.path, 8), stretch=1.0)[-1] > 5


def test_equation_13_as_written_and_its_bias(mixture):
    loss, x1 = FDMLoss(estimator="paper"), torch.randn(50, 3, generator=stream(0)).double()
    seen = {}

    def field(x, t, cond):
        seen.update(x=x.detach(), t=t[:, None])
        return x.sin()

    found = loss(field, x1, generator=stream(1)).divergence
    x, t, keep = seen["x"], seen["t"], 1 - OTPath().sigma_min
    sigma = 1 - keep * t
    u, score = (x1 - keep * x) / sigma, (t * x1 - x) / sigma**2
    r = (-keep / sigma - x.cos() + (u - x.sin()) * score).sum(1)
    torch.testing.assert_close(found, r.abs().mean())
    assert gradient_in_standard_errors(loss, mixture(loss.path, 1))[-1].abs() > 4


def test_flow_matching_is_the_same_loss_with_the_term_off(problem):
    net, x1, cond = problem
    fdm, fm = (FDMLoss(divergence_weight=w)(net, x1, cond, generator=stream(0)) for w in (1.0, 0.0))
    torch.testing.assert_close(fdm.flow, fm.total)
    assert fm.divergence == 0
    assert torch.autograd.grad(fdm.divergence, net.enter.weight)[0].abs().sum() > 0


@pytest.mark.parametrize("estimator", ["jacobian", "squared", "paper"])
def test_masked_coordinates_do_not_count(estimator):
    x1 = torch.randn(16, 4, generator=stream(0))
    mask, loss = torch.tensor([True, True, False, True]), replace(FDMLoss(), estimator=estimator)
    first, second = (
        loss(
            lambda x, t, c, k=k: x * torch.tensor([1, 2, k, 3]), x1, mask=mask, generator=stream(1)
        )
        for k in (0.0, 50.0)
    )
    torch.testing.assert_close(first.total, second.total)


def test_bad_settings_are_named():
    with pytest.raises(DynflowError, match="did you mean 'paper'"):
        FDMLoss(estimator="papr")
