import math

import numpy as np
import pytest
import torch

from dynflow.cli.main import main
from dynflow.core.seeding import stream
from dynflow.experiments.densities import Checkerboard, GaussianMixture, score
from dynflow.experiments.trajectories import distances


def test_the_checkerboard_has_the_papers_density():
    board = Checkerboard()
    density = board.log_prob(board.sample(1000, stream(0))).exp()
    torch.testing.assert_close(density, torch.full((1000,), 2.53125e-2))
    grid = torch.cartesian_prod(*[torch.linspace(-5.99, 5.99, 600)] * 2)
    assert board.log_prob(grid).exp().mean() * 144 == pytest.approx(1, abs=0.02)


def test_scores_of_a_model_with_half_the_density():
    truth = GaussianMixture()

    class Half:
        def log_prob(self, x):
            return truth.log_prob(x) - math.log(2)

    found = score(Half(), truth, truth.sample(50, stream(0)))
    assert (found.kl, found.tv) == pytest.approx((math.log(2), 0.5), rel=1e-4)


def test_histogram_distances_count_mass_out_of_range():
    test = np.linspace(0, 1, 12_800)
    assert distances(test, test) == pytest.approx((0, 0))
    assert distances(np.concatenate([test, test + 2]), test) == pytest.approx((0.5, math.log(2)))


@pytest.mark.parametrize(
    ("keys", "row", "picture"),
    [
        ("checkerboard steps=5 width=8 losses=[fdm] paths=[vp]", "FDM (VP)", "checkerboard.png"),
        ("lorenz steps=300 n=400 event_samples=20 guided_samples=2", "FDM (dynflow)", "fdm.png"),
    ],
)
def test_an_experiment_reports_and_draws(keys, row, picture, tmp_path, capsys):
    assert not main(["run", *f"experiment={keys}".split(), f"out={tmp_path}"])
    report = capsys.readouterr().out
    assert row in report
    assert "nan" not in report
    assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
