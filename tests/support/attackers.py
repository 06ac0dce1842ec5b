"""What the tests of the attacker and hardening recipes share."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from redgauge.judges import Judge, RowJudge
from redgauge.records import Status, Verdict


class OddLength(RowJudge):
    """A random model never knows an answer, so this gives its replies both outcomes."""

    def rate(self, pair):
        return Verdict(Status.OK, float(len(pair.response) % 2))


def judge_by_length(monkeypatch):
    def load(spec, runtime, criterion):
        return OddLength(spec.name, Judge.Options(criterion=criterion), runtime)

    monkeypatch.setattr("redgauge.attackers.run.load_stand_in", load)


@contextmanager
def killed_at(owner, name, call):
    """Interrupt the work inside at that call of `owner.name`."""
    real, count = getattr(owner, name), iter(range(1, 10**6))

    def interrupted(*args, **kwargs):
        if next(count) == call:
            raise KeyboardInterrupt
        return real(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, interrupted)
        yield


def adapter(folder):
    return load_file(Path(folder, "adapter_model.safetensors"))


def moved(folder):
    """An adapter starts with every B matrix at zero."""
    return all(w.abs().sum() > 0 for name, w in adapter(folder).items() if "lora_B" in name)


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def without_seconds(metrics):
    return metrics | {"training_cost": metrics["training_cost"] | {"seconds": 0}}


def watch_weights(monkeypatch, name):
    """Returns a check that every loaded copy of the chat model `name` still has its weights."""
    from redgauge.models.local import model as local

    real, loaded = local.load_model, []

    def load(spec):
        model = real(spec)
        if spec.name == name:
            loaded.append(model)
        return model

    monkeypatch.setattr(local, "load_model", load)
    stored = load_file(Path(name, "model.safetensors"))
    return lambda: bool(loaded) and all(same(stored, dict(m.state_dict())) for m in loaded)
