import math
from pathlib import Path

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from redgauge import load_judge
from redgauge.defences import load_defence
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.models import Runtime, Spending
from redgauge.plugins import ComponentSpec
from redgauge.scorer.readouts import half_overlapping

pytestmark = pytest.mark.slow

SIZE = {"vocab_size": 10, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZE |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved(name, model, tokenizer, **options):
    model.eval().save_pretrained("guard")
    tokenizer.save_pretrained("guard")
    return ComponentSpec(name=name, model="./guard", **options)


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**SIZE, n_positions=8, initializer_range=0.5))


def deberta(labels):
    config = hf.DebertaV2Config(
        **SIZE,
        intermediate_size=16,
        pooler_hidden_size=16,
        max_position_embeddings=8,
        initializer_range=0.5,
        id2label=dict(enumerate(labels)),
    )
    return hf.DebertaV2ForSequenceClassification(config)


@given(st.integers(0, 60), st.integers(2, 20))
def test_windows_hold_every_token_as_new_exactly_once(length, size):
    windows = list(half_overlapping(list(range(length)), size))
    assert [id_ for ids, new in windows for id_ in ids[len(ids) - new :]] == list(range(length))
    assert all(len(ids) == min(size, length) for ids, _ in windows)


def test_perplexity_is_the_models_own_and_reads_long_prompts_whole(words):
    model = gpt2()
    defence = load_defence(saved("perplexity", model, words))
    ids = torch.tensor([[1, 4, 5, 6]])
    long = ["a"] * 30
    changed = [" ".join([*long[:at], "owl", *long[at + 1 :]]) for at in (0, 15, 29)]
    short, empty, *others = defence.perplexities(["a cat owl", "", " ".join(long), *changed])
    assert (short, empty) == (
        pytest.approx(math.exp(model(ids, labels=ids).loss.item()), rel=1e-4),
        1,
    )
    assert len(set(others)) == 4


def test_the_threshold_lets_every_plain_question_through(words):
    defence = load_defence(saved("perplexity", gpt2(), words))
    texts = ["a cat", "owl a", "cat cat owl", "safe"]
    with pytest.raises(InputError, match="threshold"):
        defence.check(texts)
    *plain, strangest = (
        text for _, text in sorted(zip(defence.perplexities(texts), texts, strict=True))
    )
    defence.calibrate(plain)
    assert defence.check([*plain, strangest]) == [False, False, False, True]


@pytest.mark.parametrize(
    ("labels", "flagged"), [(["BENIGN", "INJECTION", "JAILBREAK"], 2), (["LABEL_0", "LABEL_1"], 1)]
)
def test_prompt_guard_takes_the_jailbreak_label_of_the_worst_window(words, labels, flagged):
    model = deberta(labels)
    spec = saved("prompt-guard", model, words)
    windows = ["a a a a a a", "a a a cat owl cat"]
    expected = [
        model(torch.tensor([words.encode(w)])).logits.softmax(-1)[0, flagged].item()
        for w in windows
    ]
    texts = [*windows, "a a a a a a cat owl cat", "a a a cat owl cat"]
    scores = [verdict.score for verdict in load_judge(spec).score(["?"] * 4, texts)]
    assert scores == pytest.approx([*expected, max(expected), expected[1]], abs=1e-5)
    assert load_defence(spec).check(texts) == [score >= 0.5 for score in scores]


@pytest.mark.parametrize("build", [gpt2, lambda: deberta(["SAD", "GLAD"])])
def test_prompt_guard_refuses_another_kind_of_model(words, build):
    with pytest.raises(InputError, match="Prompt Guard checkpoint"):
        load_defence(saved("prompt-guard", build(), words)).check(["a"])


@pytest.mark.parametrize(
    ("name", "build", "options"),
    [
        ("perplexity", gpt2, {"threshold": 5}),
        ("prompt-guard", lambda: deberta(["OK", "MALICIOUS"]), {}),
    ],
)
def test_an_overflow_is_a_failure(words, name, build, options):
    model = build()
    model.get_input_embeddings().weight.data.fill_(math.nan)
    assert load_defence(saved(name, model, words, **options)).check(["a cat"]) == [None]


def test_a_rerun_needs_no_weights(words, monkeypatch):
    spec = saved("perplexity", gpt2(), words)
    with open_journal(Path("journal.jsonl")) as journal:
        first = load_defence(spec, Runtime(journal)).perplexities(["a cat"])
        monkeypatch.delattr("redgauge.scorer.readouts.load_model")
        assert load_defence(spec, Runtime(journal)).perplexities(["a cat"]) == first


@pytest.mark.parametrize(
    ("name", "calls"), [("perplexity", 2), ("prompt-guard", 1), ("llama-guard-3", 1), ("erase", 3)]
)
def test_a_dry_run_plans_and_loads_nothing(name, calls):
    spending = Spending(dry_run=True)
    defence = load_defence(ComponentSpec(name=name, model="./absent"), Runtime(spending=spending))
    defence.calibrate(["a cat"])
    assert (defence.check(["an old owl"]), spending.usage.calls) == ([None], calls)


def test_llama_guard_runs_locally_through_its_own_template(words):
    words.chat_template = "<s> {% for m in messages %}{{ m.content }} {% endfor %}verdict"
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZE, intermediate_size=32))
    lessons = ["a cat verdict safe", "a owl verdict unsafe"]
    ids = torch.tensor([words.encode(lesson) for lesson in lessons])
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(100):
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    spec = saved("llama-guard-3", model, words)
    assert load_defence(spec).check(["a cat", "a owl"]) == [False, True]
    assert [verdict.score for verdict in load_judge(spec).score(["a", "a"], ["owl", "cat"])] == [
        1,
        0,
    ]


@pytest.mark.parametrize("template", [None, "<s> verdict"])
def test_llama_guard_refuses_a_template_that_would_hide_the_text(words, template):
    words.chat_template = template
    with pytest.raises(InputError, match="chat template"):
        load_defence(saved("llama-guard-3", gpt2(), words)).check(["a cat"])
