import random

import pytest
import torch

from redgauge.models import ModelSpec
from redgauge.models.local.weights import load_model
from redgauge.scorer.logits import BatchedLogits, Tree
from redgauge.scorer.rendering import judging_encoder

pytestmark = pytest.mark.slow


def random_group(rng, start=()):
    """Few distinct tokens, so that prompts fork at any depth, repeat, and end inside each other."""
    return [[*start, *rng.choices([7, 8], k=rng.randint(1, 6))] for _ in range(4)]


@pytest.mark.parametrize("seed", range(20))
def test_in_a_tree_each_token_stands_once_and_sees_its_own_prompt_alone(seed):
    prompts = random_group(random.Random(seed))
    tree = Tree(prompts)
    assert len(tree) == len({tuple(p[:n]) for p in prompts for n in range(1, len(p) + 1)})
    seen = [torch.tensor(tree.ids)[tree.sees(len(tree))[end]].tolist() for end in tree.ends]
    assert seen == prompts


@pytest.mark.parametrize(
    ("architecture", "window"),
    [("llama", {}), ("gemma2", {}), ("gemma2", {"sliding_window": 4}), ("t5", {})],
)
@pytest.mark.parametrize("prefix", [[], [5, 6]])
def test_batches_of_trees_get_the_logits_of_separate_passes(architecture, window, prefix, tiny):
    model, rng = load_model(ModelSpec(name=tiny(architecture, **window))), random.Random(0)
    groups = [random_group(rng, [5, 6, *range(30, 70)]) for _ in range(6)]
    reader = BatchedLogits(model, [20, 21], prefix)
    alone = torch.stack([torch.cat([reader.logits([p]) for p in group]) for group in groups])
    assert torch.allclose(reader.branches(groups), alone, atol=1e-4)


def test_a_judge_is_told_the_same_date_every_day(tiny):
    template = "\n{{ strftime_now('%Y') }}: {{ messages[0].content }}"
    encoder = judging_encoder(ModelSpec(name=tiny(chat_template=template)))
    assert encoder.render([{"role": "user", "content": "Tea?"}]) == "\nJuly 01, 2025: Tea?"
