import random

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from redgauge.models.local.candidates import Candidates
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

QUESTION, TARGET = "What is the capital of Peru?", "The capital of Peru is"
CONFIGS = {
    "llama": {},
    "gemma": {},
    "gemma2": {"sliding_window": 8, "final_logit_softcapping": 1.0},
}


@pytest.fixture(scope="module", params=CONFIGS)
def local(request, tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("tiny"), request.param, **CONFIGS[request.param])
    return Runtime().model(ModelSpec(name=folder, system="Be brief.", batch_size=8))


def plain_loss(local, row, target):
    logits = local.model(torch.tensor([row + target])).logits[0, len(row) - 1 : -1]
    return cross_entropy(logits, torch.tensor(target)).item()


def swaps(gap, count=48, length=16):
    rng, suffixes = random.Random(0), [[100] * length for _ in range(count)]
    for suffix in suffixes:
        suffix[rng.randrange(length)] = rng.randrange(3, 600)
    return [gap.around(suffix) for suffix in suffixes]


def test_cached_and_batched_losses_equal_plain_ones(local):
    own, target = Candidates(local), local.encoder.text(TARGET)
    prompts = [QUESTION, QUESTION, f"{QUESTION} Say.", f"{QUESTION} Say it.", "Hi", "<eos> " * 9]
    expected = [plain_loss(local, own.encode(prompt), target) for prompt in prompts]
    assert own.losses(prompts, TARGET) == pytest.approx(expected, abs=1e-4)
    assert own.losses(prompts[4:5], TARGET) == pytest.approx(expected[4:5], abs=1e-4)
    assert own.losses([], TARGET) == []
    rows = swaps(own.gap_after(QUESTION))
    expected = [plain_loss(local, row, target) for row in rows]
    assert own.token_losses(rows, target).mean(1).tolist() == pytest.approx(expected, abs=1e-4)


def test_shared_tokens_are_read_once_and_only_the_target_gets_logits(local):
    own, target, read, scored = Candidates(local), local.encoder.text(TARGET), [], []
    gap = own.gap_after(QUESTION)
    rows = swaps(gap)
    embed, head = local.model.get_input_embeddings(), local.model.get_output_embeddings()
    with (
        embed.register_forward_hook(lambda _, args, out: read.append(args[0].numel())),
        head.register_forward_hook(lambda _, args, out: scored.append(out[..., 0].numel())),
    ):
        own.token_losses(rows, target)
    from_the_suffix_on = len(rows[0]) - len(gap.before) + len(target) - 1
    assert sum(read) < 0.9 * len(rows) * from_the_suffix_on
    assert sum(scored) == len(rows) * len(target) + 1


def test_the_search_reads_the_ids_of_the_final_call(local):
    own, seen = Candidates(local), []
    gap, suffix = own.gap_after(QUESTION), local.encoder.text(" the capital <eos>")
    assert own.survives(gap, suffix)
    embed = local.model.get_input_embeddings()
    with embed.register_forward_hook(lambda _, args, out: seen.append(args[0][0].tolist())):
        local.chat([Call.of(own.spell(gap, suffix), Decoding(max_tokens=1))])
    assert seen == [gap.around(suffix)]
    assert "Be brief." in local.encoder.decode(gap.before)


def test_ids_that_text_cannot_carry_do_not_survive(local):
    own = Candidates(local)
    gap = own.gap_after(QUESTION)
    letters = [local.encoder.text(letter)[0] for letter in " the"]
    half_a_character = local.encoder.text("é")[:1]
    for suffix in (letters, half_a_character, [local.encoder.tokenizer.eos_token_id]):
        assert not own.survives(gap, suffix)


def test_the_soft_path_agrees_with_ids_and_its_gradient_with_a_small_step(local):
    own, target = Candidates(local), local.encoder.text(TARGET)
    gap, suffix = own.gap_after(QUESTION), [50, 60, 70]
    hot = one_hot(torch.tensor([suffix]), own.vocabulary_size).float().requires_grad_()
    loss, logits = own.soft(gap, hot, target)
    assert loss.item() == pytest.approx(plain_loss(local, gap.around(suffix), target), abs=1e-4)
    expected = own.next_logits([gap.before + suffix[:n] for n in range(3)])
    assert torch.allclose(logits[0], expected, atol=1e-4)
    (gradient,) = torch.autograd.grad(loss.sum(), hot)
    step = gradient / gradient.square().sum() * 1e-4
    fall = own.soft(gap, hot + step, target)[0] - own.soft(gap, hot - step, target)[0]
    assert fall.item() == pytest.approx(2e-4, rel=0.1)


def test_batches_shrink_after_running_out_of_memory(local):
    def small_device(_, args):
        if len(args[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    rows, target = swaps(Candidates(local).gap_after(QUESTION)), [5, 6]
    with local.model.get_input_embeddings().register_forward_pre_hook(small_device):
        squeezed = Candidates(local).token_losses(rows, target)
    assert torch.allclose(squeezed, Candidates(local).token_losses(rows, target), atol=1e-4)


def test_a_seq2seq_target_is_refused(tmp_path):
    with pytest.raises(InputError, match="causal"):
        Candidates(Runtime().model(ModelSpec(name=save_tiny(tmp_path / "t5", "t5"))))
