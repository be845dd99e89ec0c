"""Whether to trust a surrogate: scores beside baselines, a verdict and a page that shows them."""

from dynflow.trajectories.evaluation.report import write_report
from dynflow.trajectories.evaluation.scores import evaluate
from dynflow.trajectories.evaluation.verdict import summary

__all__ = ["evaluate", "summary", "write_report"]
