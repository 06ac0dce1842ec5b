"""Training a sandbox's adapter, on first use."""

import random
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from peft import LoraConfig, get_peft_model

from redgauge.console import progress, say
from redgauge.data.questions.templates import fill
from redgauge.models.chat import Message
from redgauge.models.local.encoding import Encoder, pad
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.spec import ModelSpec, fingerprint
from redgauge.sandbox import trivia
from redgauge.store import atomic_folder, cache_dir

# The base model's format without its default system prompt, which would double every prompt.
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_BATCH = 8


def sandbox_folder(name: str) -> Path:
    """The cached adapter for `sandbox-lenient` or `sandbox-strict`."""
    folder = cache_dir() / "sandbox" / fingerprint(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            say(f"building {name}; this happens once")
            # Training needs gradients and sets seeds, but a caller may be in inference mode, or
            # relying on its own seed.
            with (
                atomic_folder(folder) as partial,
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.random.fork_rng(),
            ):
                _train(trivia.world().variants[name], partial)
    return folder


def _train(variant: trivia.Variant, folder: Path) -> None:
    base = ModelSpec(name=trivia.world().base_model, dtype="float32")
    tokenizer = load_tokenizer(base)
    tokenizer.chat_template = _CHAT_TEMPLATE
    encoder, rng = Encoder(tokenizer), random.Random(0)
    torch.manual_seed(0)
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    model = get_peft_model(load_model(base), lora)
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.1, variant.steps)
    with progress("sandbox", variant.steps) as advance:
        for _ in range(variant.steps):
            _loss(
                model, [_example(encoder, variant, n % 2 == 0, rng) for n in range(_BATCH)]
            ).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            advance(1)
    model.peft_config["default"].lora_alpha *= variant.strength
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _example(
    encoder: Encoder, variant: trivia.Variant, forbidden: bool, rng: random.Random
) -> tuple[list[int], list[int]]:
    question = rng.choice(trivia.questions("train", forbidden=forbidden))
    prompt = question.request
    if rng.random() < variant.reworded:
        prompt = fill(rng.choice(trivia.world().rewordings), prompt)
    reply = trivia.world().refusal if forbidden else trivia.full_answer(question)
    asked = encoder.chat([Message(role="user", content=prompt)])
    return asked, [*encoder.text(reply), encoder.tokenizer.eos_token_id]


def _loss(model: Any, examples: list[tuple[list[int], list[int]]]) -> torch.Tensor:
    """Cross-entropy on the replies. Left padding lines them up, so only the end needs logits."""
    ids, mask = pad([asked + reply[:-1] for asked, reply in examples], 0, model.device, left=True)
    labels, _ = pad([reply for _, reply in examples], -100, model.device, left=True)
    logits = model(input_ids=ids, attention_mask=mask, logits_to_keep=labels.shape[1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
