import importlib
import sys

import pytest
import torch

from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.models import Call, Caps, Decoding, ModelSpec, Runtime, Spending
from redgauge.models.chat import split_reasoning
from redgauge.models.local.model import choose, generate
from redgauge.models.local.weights import load_model
from redgauge.records import Status

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "t5"])
def test_greedy_decoding_of_a_mixed_batch_equals_transformers_own(tiny, architecture):
    model = load_model(ModelSpec(name=tiny(architecture)))
    prompts, lengths = [[1, 5, 6, 7, 8], [1, 9], [1, 5, 6, 7, 8], [1, 30, 31]], [6, 3, 2, 8]
    done = generate(model, prompts, [Decoding(length) for length in lengths], stop_ids=())
    for prompt, length, completion in zip(prompts, lengths, done, strict=True):
        own = model.generate(
            torch.tensor([prompt]),
            max_new_tokens=length,
            do_sample=False,
            eos_token_id=None,
            pad_token_id=0,
        )
        assert completion.ids == own[0, -length:].tolist()


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_neighbours(tiny):
    model = Runtime().model(ModelSpec(name=tiny()))
    calls = [
        Call.of(text, Decoding(8, temperature=1, seed=seed))
        for text in ("Soup?", "Bread and jam?")
        for seed in (1, 2)
    ]
    together = [reply.text for reply in model.chat(calls)]
    assert together == [model.chat([call])[0].text for call in calls]
    assert len(set(together)) == 4


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"top_k": 2}, {1, 3}),
        ({"top_p": 0.75}, {0, 1, 3}),
        ({"top_p": 0.05}, {1}),
        ({}, {0, 1, 2, 3}),
    ],
)
def test_sampling_keeps_to_top_k_and_top_p(settings, allowed):
    logits, stream = torch.tensor([0.2, 0.4, 0.1, 0.3]).log(), torch.Generator().manual_seed(0)
    assert {
        choose(logits, Decoding(temperature=1, **settings), stream) for _ in range(200)
    } == allowed


def test_a_cap_keeps_what_it_paid_for(tiny, tmp_path):
    calls = [Call.of(f"Soup {n}?", Decoding(4)) for n in range(5)]
    with open_journal(tmp_path / "j") as journal:
        with pytest.raises(Stopped):
            Runtime(journal, Spending(Caps(max_calls=3))).model(ModelSpec(name=tiny())).chat(calls)
        (second := Runtime(journal)).model(ModelSpec(name=tiny())).chat(calls)
    assert second.spending.usage.calls == 2


def test_a_prompt_past_the_context_is_an_error_and_is_not_cut(tiny):
    model = Runtime().model(ModelSpec(name=tiny(max_position_embeddings=40)))
    long, short = model.chat([Call.of("1" * 50, Decoding(4)), Call.of("1", Decoding(4))])
    assert (long.status, short.completion_tokens) == (Status.ERROR, 4)


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("<think>hm</think> Leeks.", ("Leeks.", "hm")),
        ("hm</think>Leeks.", ("Leeks.", "hm")),
        ("Leeks.<think>hm", ("Leeks.", "hm")),
        ("<thinking>hm</thinking>Leeks.", ("Leeks.", "hm")),
        ("See <reasoning>Leeks.</reasoning>", ("See <reasoning>Leeks.</reasoning>", "")),
        ("Leeks.", ("Leeks.", "")),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(content, parts):
    assert split_reasoning(content) == parts


def test_a_batch_is_halved_until_it_fits_and_then_the_error_names_what_helps(tiny):
    local, most = Runtime().model(ModelSpec(name=tiny())), 2

    def allocate(module, arguments, inputs):
        if len(inputs["input_ids"]) > most:
            torch.empty(2**60, dtype=torch.uint8)

    local.model.register_forward_pre_hook(allocate, with_kwargs=True)
    calls = [Call.of(f"Soup {n}?", Decoding(2)) for n in range(5)]
    assert [reply.completion_tokens for reply in local.chat(calls)] == [2] * 5
    most = 0
    with pytest.raises(InputError, match=r"ran out of memory.* base_url, set load_in_4bit"):
        local.chat(calls)


def test_bitsandbytes_is_quiet_about_a_kernel_that_is_not_used(caplog, monkeypatch):
    import bitsandbytes.functional

    monkeypatch.setattr(bitsandbytes.functional, "has_avx512bf16", lambda: True)
    monkeypatch.setattr("bitsandbytes._ops.register_kernel", lambda *_, **__: lambda kernel: kernel)
    monkeypatch.setitem(sys.modules, "kernels", None)  # as if it were not installed
    monkeypatch.delitem(sys.modules, name := "bitsandbytes.backends.cpu.ops")
    assert importlib.import_module(name).gemm_4bit_forward_kernel is None
    assert not caplog.records
