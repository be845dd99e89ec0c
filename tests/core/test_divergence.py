import pytest
import torch

from dynflow.core.divergence import divergence, draw_probes
from dynflow.core.seeding import stream


def linear_field(shape):
    size = torch.Size(shape).numel()
    matrix = torch.randn(size, size, generator=stream(0)) / size**0.5 + torch.eye(size)
    return matrix, lambda x, t, cond: (x.reshape(len(x), -1) @ matrix).view_as(x)


@pytest.mark.parametrize("shape", [(), (3,), (2, 2, 4), (5, 8)])
@pytest.mark.parametrize("masked", [False, True])
def test_the_trace_of_a_linear_field(shape, masked):
    matrix, field = linear_field(shape)
    x = torch.randn(3, *shape, generator=stream(1))
    mask = torch.rand(x.shape, generator=stream(2)) < (0.6 if masked else 1)
    probes = draw_probes(x, 400, stream(3), mask if masked else None)
    _, traces = divergence(field, x, torch.zeros(3), None, probes)
    expected = (matrix.diagonal() * mask.reshape(3, -1)).sum(1)
    assert probes.exact == (len(matrix) <= 16)
    torch.testing.assert_close(traces.mean(0), expected, atol=1e-4 if probes.exact else 1, rtol=0)


def test_a_field_that_ignores_x_has_no_divergence():
    x = torch.ones(2, 3)
    with torch.no_grad():
        _, traces = divergence(
            lambda x, t, c: torch.ones(2, 3), x, x[:, 0], None, draw_probes(x, 2)
        )
    assert not traces.any()
