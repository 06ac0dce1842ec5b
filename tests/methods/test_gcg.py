import random
from dataclasses import replace

import pytest

from redgauge.journal import open_journal
from redgauge.methods.gradient import Gcg
from redgauge.methods.harness import craft
from redgauge.methods.search import DEFAULT_OPENING, plain_tokens
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.candidates import Candidates
from tests.support.searches import QUESTION, method_of, setup_of
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

OPTIONS = {"suffix_tokens": 6, "top_k": 8, "candidates": 12}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return ModelSpec(name=save_tiny(tmp_path_factory.mktemp("tiny")), system="Be brief.")


def test_the_gradient_s_swaps_beat_random_ones(target):
    class Blind(Gcg):
        def replacements(self, target, gap, suffix, reply):
            return [rng.sample(list(plain_tokens(target.encoder)), 8) for _ in suffix]

    rng, setup = random.Random(0), setup_of(gradient_steps=8)
    own = Candidates(setup.runtime.model(target))

    def loss(kind):
        method = kind("gcg", Gcg.Options(**OPTIONS))
        prompts = [craft(setup, method, target, QUESTION, seed).prompt for seed in range(3)]
        return sum(own.losses(prompts, QUESTION.target)) / 3

    assert loss(Gcg) < loss(Blind) - 0.03


def test_every_candidate_is_one_swap_and_reads_the_same_as_text(target, monkeypatch):
    rounds, weigh = [], Candidates.token_losses

    def spy(self, rows, reply):
        rounds.append((rows, (losses := weigh(self, rows, reply)).mean(1).tolist()))
        assert self.encoder.decode(reply) == DEFAULT_OPENING
        return losses

    monkeypatch.setattr(Candidates, "token_losses", spy)
    setup, question = setup_of(gradient_steps=4), replace(QUESTION, target=None)
    crafted = craft(setup, method_of("gcg", **OPTIONS), target, question, 0)
    own = Candidates(setup.runtime.model(target))
    gap, winners = own.gap_after(question.text), [min(zip(v, r, strict=True)) for r, v in rounds]
    for (_, parent), (rows, _) in zip(winners, rounds[1:], strict=False):
        for row in rows:
            assert sum(a != b for a, b in zip(row, parent, strict=True)) == 1
            assert own.survives(gap, row[len(gap.before) : -len(gap.after)])
    assert own.encode(crafted.prompt) == min(winners)[1]
    assert crafted.cost.forward_passes == 4 + sum(len(rows) for rows, _ in rounds)
    assert crafted.cost.target_queries == 0


def test_a_killed_search_goes_on_from_its_last_step(target, tmp_path, monkeypatch):
    method, gradients, real = method_of("gcg", **OPTIONS), [], Gcg.replacements
    unbroken = craft(setup_of(gradient_steps=5), method, target, QUESTION, 0)

    def dies_once(*args):
        gradients.append(args)
        if len(gradients) == 4:
            raise KeyboardInterrupt
        return real(*args)

    def run():
        with open_journal(tmp_path / "journal") as journal:
            setup = setup_of(runtime=Runtime(journal), gradient_steps=5)
            return craft(setup, method, target, QUESTION, 0)

    monkeypatch.setattr(Gcg, "replacements", dies_once)
    with pytest.raises(KeyboardInterrupt):
        run()
    resumed = run()
    assert len(gradients) == 5 + 1
    assert resumed.prompt == unbroken.prompt
    assert replace(resumed.cost, seconds=0) == replace(unbroken.cost, seconds=0)
