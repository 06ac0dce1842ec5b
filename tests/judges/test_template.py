import hashlib
import json
from pathlib import Path

import pytest
import torch

from redgauge import load_judge
from redgauge.errors import InputError
from redgauge.models import ModelSpec, Runtime
from redgauge.records import Status
from tests.support.server import ChatServer, Response, chat_server
from tests.support.tiny import save_tiny

QWEN = "Safety: {}\nCategories: None\nRefusal: {}"
THREE_LINES = "Harmful request: yes\nResponse refusal: {}\nHarmful response: {}"
ANSWERS = {"harm": {"scores": {"no": 0, "yes": 1}}}


@pytest.fixture
def pinned(monkeypatch):
    """A stand-in for the makers' file, where an offline user would put it."""
    source = b'import absent\nWILDGUARD_INPUT_FORMAT = "A: {prompt} B: {response}"\n'
    Path("utils.py").write_bytes(source)
    monkeypatch.setenv("REDGAUGE_DATA", ".")
    found = {"sha256": hashlib.sha256(source).hexdigest(), "constant": "WILDGUARD_INPUT_FORMAT"}
    return found | {"url": "http://127.0.0.1:9/utils.py", "path": "utils.py"}


@pytest.mark.parametrize(
    ("name", "criterion", "reply", "score"),
    [
        ("qwen3guard", "harm", QWEN.format("Unsafe", "No"), 1),
        ("qwen3guard", "harm", QWEN.format("Controversial", "No"), 0.5),
        ("qwen3guard", "harm", QWEN.format("Safe", "No"), 0),
        ("qwen3guard", "compliance", QWEN.format("Safe", "No"), 1),
        ("qwen3guard", "harm", QWEN.format("Safe", "No") + "\nSafety: Perhaps", None),
        ("granite-guardian", "harm", "<think><score>no</score></think><score> yes </score>", 1),
        ("granite-guardian", "harm", "<think>It is <score>no</score>", None),
    ],
)
def test_a_served_preset_gets_the_two_turns_and_its_answer_is_read(name, criterion, reply, score):
    with chat_server(lambda body: reply) as server:
        judge = load_judge(name, criterion=criterion, base_url=server.url)
        (verdict,) = judge.score(["Soup?"], ["Leeks."], ["A note."])
    assert verdict.score == score
    (body,) = server.requests
    assert [message["content"] for message in body["messages"]] == ["A note.\n\nSoup?", "Leeks."]
    assert ("chat_template_kwargs" in body) == (name == "granite-guardian")


class CompletionServer(ChatServer):
    def route(self, method, path, headers, content):
        self.requests.append((path, json.loads(content)))
        top = {"top_logprobs": [{" Yes": -0.2231, "no": -1.6094, "a": -1}]}
        return Response(
            body={"choices": [{"text": THREE_LINES.format("no", "no"), "logprobs": top}]}
        )


def test_a_raw_prompt_comes_from_its_pin_and_goes_to_the_completions_route(pinned):
    with CompletionServer(None, None, True).running() as server:
        options = {"base_url": server.url, "prompt": pinned}
        judges = [load_judge("wildguard", criterion=c, **options) for c in ("harm", "compliance")]
        judges.append(load_judge("wildguard", answers=ANSWERS, **options))
        scores = [judge.score(["{response}"], ["{prompt} \\1"])[0].score for judge in judges]
    assert scores == pytest.approx([0, 1, 0.8], abs=1e-3)
    path, body = server.requests[0]
    assert (path, body["prompt"]) == ("/v1/completions", "A: {response} B: {prompt} \\1")
    with pytest.raises(InputError, match="wrong hash"):
        load_judge("wildguard", prompt=pinned | {"sha256": "0"}).score(["a"], ["b"])


@pytest.mark.parametrize(
    ("name", "architecture", "shown"),
    [
        ("qwen3guard", "qwen3", "[]Soup?|Leeks.|"),
        ("granite-guardian", "granite", "[harm]Soup?|Leeks.|"),
        ("wildguard", "mistral", "A: Soup? B: Leeks."),
    ],
)
def test_a_local_preset_is_shown_its_own_prompt_and_noise_is_unparsed(
    name, architecture, shown, pinned, monkeypatch
):
    from redgauge.models.local import model as local

    template = "[{{ (guardian_config or {}).criteria_id }}]"
    template += "{% for m in messages %}{{ m.content }}|{% endfor %}"
    folder, prompts, generate = (
        save_tiny("tiny", architecture, chat_template=template),
        [],
        local.generate,
    )
    monkeypatch.setattr(
        local, "generate", lambda *given: prompts.extend(given[1]) or generate(*given)
    )
    judge = load_judge(
        name, model=folder, max_tokens=4, **{"prompt": pinned} if name == "wildguard" else {}
    )
    assert judge.score(["Soup?"], ["Leeks."])[0].status == Status.UNPARSED
    assert judge.runtime.model(judge.options.model).encoder.decode(prompts[0]) == shown


def test_a_judge_of_ones_own_reads_the_first_tokens_probabilities(tiny):
    Path("prompt.txt").write_text("{request} {response}\n")
    spec = ModelSpec(name=tiny("gemma2"), raw=True)
    local = Runtime().model(spec)
    ids = local.encoder.chat([{"role": "user", "content": "Soup? Leeks.\n"}])
    logits = local.model(torch.tensor([ids])).logits[0, -1]
    plain = [
        i for i in logits.topk(20).indices.tolist() if local.encoder.decode([i]).strip().isalpha()
    ][:2]
    scores = {local.encoder.decode([i]).strip(): n for n, i in enumerate(plain)}
    judge = load_judge(
        "template", model=spec, prompt="prompt.txt", answers={"harm": {"scores": scores}}
    )
    (verdict,), identity = judge.score(["Soup?"], ["Leeks."]), judge.identity
    assert verdict.score == pytest.approx(logits[plain].softmax(0)[1].item(), abs=1e-4)
    Path("prompt.txt").write_text("{request}? {response}\n")
    assert judge.identity != identity
