"""The paper's Table 1: FM and FDM on the checkerboard, with the OT and VP paths."""

from collections.abc import Sequence
from itertools import product

import torch
from matplotlib.figure import Figure

from dynflow.core.errors import whole_number
from dynflow.core.loss import named_loss
from dynflow.core.seeding import stream
from dynflow.core.solvers import ODESolver
from dynflow.core.training import Budget
from dynflow.experiments.densities import Checkerboard, fit_density, score
from dynflow.experiments.report import output_folder, save_figure, table

PUBLISHED = {("fm", "ot"): 2.38, ("fdm", "ot"): 2.53, ("fm", "vp"): 2.34, ("fdm", "vp"): 2.46}
TRAINING_POINTS = 2_000_000
TEST_POINTS = 20_000
PIXELS, EXTENT = 128, 5.5


def run(
    losses: Sequence[str],
    paths: Sequence[str],
    steps: int,
    minutes: float | None,
    width: int,
    seed: int,
    out: str,
) -> str:
    budget = Budget(minutes, steps if minutes is None else None)
    objectives = {(loss, path): named_loss(loss, path) for path, loss in product(paths, losses)}
    figure_path = output_folder(out) / "checkerboard.png"
    board = Checkerboard()
    training = board.sample(TRAINING_POINTS, stream(seed, 1))
    test = board.sample(TEST_POINTS, stream(seed, 2))
    axis = torch.linspace(-EXTENT, EXTENT, PIXELS)
    grid = torch.cartesian_prod(axis, axis)

    ceiling = float(board.log_prob(torch.full((1, 2), 0.5)).exp())
    rows = [["Model", "Likelihood x 100", "Published", "KL, nats", "TV"]]
    pictures = {"True density": board.log_prob(grid)}
    for (loss, path), objective in objectives.items():
        model = fit_density(training, objective, budget, seed, width=whole_number("width", width))
        found, name = score(model, board, test), f"{loss.upper()} ({path.upper()})"
        published = f"{PUBLISHED[loss, path]:.2f}" if (loss, path) in PUBLISHED else "-"
        rows.append(
            [name, f"{100 * found.likelihood:.3f}", published, f"{found.kl:.4f}", f"{found.tv:.4f}"]
        )
        pictures[name] = model.log_prob(grid, ODESolver("rk4", steps=16))
    rows.append(["True density", f"{100 * ceiling:.3f}", "-", "0", "0"])

    figure = Figure(figsize=(2.6 * len(pictures), 2.9), layout="constrained")
    for axes, (name, values) in zip(
        figure.subplots(1, len(pictures)), pictures.items(), strict=True
    ):
        density = values.exp().view(PIXELS, PIXELS).T
        axes.imshow(density, origin="lower", vmin=0, vmax=1.3 * ceiling)
        axes.set(title=name, xticks=[], yticks=[])
    save_figure(figure, figure_path)
    return f"{table(rows)}\n\nDensities: {figure_path}"
