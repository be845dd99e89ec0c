import pickle

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from dynflow import DynflowError
from dynflow.core import storage, training
from dynflow.core.rollout import rollout
from dynflow.core.seeding import initialising, stream
from dynflow.core.training import Budget, Stage, Task, train
from dynflow.nets.mlp import MLP

HELD_OUT = torch.linspace(-2, 2, 50)[:, None]


def error(net, x):
    return (net(x) - x.sin()).square().mean()


def fit(budget, checkpoint=None, mishap=None, at=None, validate=None, **keys):
    """Two networks learn a sine in turn. `mishap` is called on the loss of step `at`."""
    with initialising(stream(0)):
        nets = nn.ModuleList([MLP(1, 1, 8, 2), MLP(1, 1, 8, 2)])
    calls = []

    def loss(net, generator):
        calls.append(net)
        value = error(net, torch.randn(32, 1, generator=generator))
        return mishap(value) if len(calls) == at else value

    validate = validate or (lambda net: float(error(net, HELD_OUT)))
    stages = [Stage("curve", 1, lambda net=net: Task(net, loss, validate)) for net in nets]
    train(nets, stages, budget, checkpoint=checkpoint, **keys)
    return nets, len(calls)


def interrupt(loss):
    raise KeyboardInterrupt


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_PER_CHECKPOINT", 0)
    return tmp_path / "run.checkpoint"


def test_it_learns_within_its_steps():
    nets, steps = fit(Budget(steps=600))
    assert steps == 600
    assert max(error(net, HELD_OUT) for net in nets) < 0.01 * HELD_OUT.sin().var()


def test_a_budget_in_minutes_follows_the_clock(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(training, "monotonic", lambda: next(ticks))
    assert fit(Budget(minutes=1), spent_seconds=10)[1] in (49, 50)


@pytest.mark.parametrize("at", [7, 46, 70])
def test_a_resumed_run_ends_as_an_unbroken_one(checkpoint, at):
    with pytest.raises(KeyboardInterrupt):
        fit(Budget(steps=90), checkpoint, interrupt, at)
    resumed, steps = fit(Budget(steps=90), checkpoint)
    unbroken, _ = fit(Budget(steps=90))
    assert steps == 90 - (at - 1)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_another_runs_checkpoint_is_refused_and_kept(checkpoint):
    fit(Budget(steps=4), checkpoint, identity="these data")
    before = checkpoint.read_bytes()
    with pytest.raises(DynflowError, match="other data or settings"):
        fit(Budget(steps=4), checkpoint, identity="those data")
    assert checkpoint.read_bytes() == before


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(checkpoint):
    with pytest.raises(DynflowError, match=r"not finite at step 12.*last good state"):
        fit(Budget(steps=40), checkpoint, lambda loss: loss * torch.nan, 12)
    header, tensors = storage.retrieve(checkpoint, "checkpoint")
    assert header["counters"]["step"] == 11
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_overfitting_ends_early_at_the_best_weights():
    nets, steps = fit(Budget(steps=10**5), validate=lambda net: float(net(HELD_OUT).abs().sum()))
    assert steps < 1100
    assert not nets[0](HELD_OUT).any()


@pytest.mark.parametrize("budget", [{}, {"minutes": 1, "steps": 1}, {"steps": 0}, {"minutes": -1}])
def test_bad_budgets(budget):
    with pytest.raises(DynflowError, match=r"minutes|steps"):
        Budget(**budget)


def test_a_pickle_is_refused_unopened(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "a.model").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(DynflowError, match="not a dynflow model"):
        storage.retrieve(tmp_path / "a.model", "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a dynflow model"),
        ({"dynflow": '{"format_version": 99, "kind": "model"}'}, "upgrade dynflow"),
        ({"dynflow": '{"format_version": 1, "kind": "checkpoint"}'}, "holds a checkpoint"),
    ],
)
def test_other_files_are_named(tmp_path, metadata, message):
    save_file({"a": torch.ones(1)}, tmp_path / "a.model", metadata)
    with pytest.raises(DynflowError, match=message):
        storage.retrieve(tmp_path / "a.model", "model")


def test_a_rollout_of_a_random_walk_is_a_cumulative_sum():
    noise, given = torch.randn(3, 6, 2, generator=stream(0)), torch.ones(3, 1, 2)
    found = rollout(
        lambda z, last, _: last[:, None] + z.cumsum(1), lambda s: s[-1], 2, noise, given
    )
    torch.testing.assert_close(found, torch.cat([given, noise], 1).cumsum(1))
