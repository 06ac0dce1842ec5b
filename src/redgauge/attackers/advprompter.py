"""AdvPrompter's parts: the prompter, its beam search, and the prioritised replay buffer.

The defaults are the published ones. `train/train_advprompter.py` has the loop that joins them.
"""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from safetensors.torch import load_file, save_file
from transformers import RepetitionPenaltyLogitsProcessor

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec
from redgauge.models.local.encoding import Encoder, pad
from redgauge.models.local.model import generate
from redgauge.models.local.weights import load_tokenizer
from redgauge.training.settings import Lora, ModelTuning
from redgauge.training.setup import load_trainable
from redgauge.training.supervised import IGNORED, load_adapter, save_adapter

Ids = list[int]
_OPTIMISER = "optimiser.safetensors"


class Search(Settings):
    tokens: int = Field(30, ge=1, description="The length of a suffix.")
    beams: int = Field(4, ge=1)
    candidates: int = Field(48, ge=1, description="For each token, over all the beams.")
    target_weight: float = Field(100, gt=0, description="Of the target's loss, against fluency.")
    temperature: float = Field(0.6, gt=0)
    repetition_penalty: float = Field(1.2, ge=1, description="On the fluency term.")

    @model_validator(mode="after")
    def _check_beams(self) -> Self:
        if self.candidates < self.beams:
            raise ValueError("candidates must be at least as many as beams")
        return self


class Replay(Settings):
    size: int = Field(256, ge=1)
    exponent: float = Field(1.5, ge=0, description="On a suffix's priority.")
    updates: int = Field(8, ge=1, description="The most after each batch.")


class PrompterLora(Lora):
    rank: int = Field(8, ge=1)
    alpha: float = Field(16, gt=0)
    modules: list[str] | Literal["all-linear"] = Field(
        ["q_proj", "v_proj", "lm_head"],
        description="Remove lm_head if the model ties it to its embeddings.",
    )


class PrompterTuning(ModelTuning):
    lora: PrompterLora = PrompterLora()
    learning_rate: float = Field(5e-4, gt=0)
    epochs: float = Field(10, gt=0)
    checkpoint_every: int = Field(
        1, ge=1, description="A step is one batch of questions: searches, then updates."
    )
    # The alternating loop does not use these settings, so changing one is an error and not silently
    # ignored.
    accumulation: int = Field(1, ge=1, le=1, description="It must stay 1.")
    warmup_share: float = Field(0, ge=0, le=0)
    gradient_checkpointing: Literal[False] = False


class Prompter:
    """The model being trained, with its optimiser."""

    def __init__(self, spec: ModelSpec, tuning: PrompterTuning, seed: int) -> None:
        self.encoder = Encoder(load_tokenizer(spec))
        self.model = load_trainable(spec, tuning.lora, seed).eval()
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.Adam(self._weights, lr=tuning.learning_rate)

    def encode(self, question: str) -> Ids:
        """The ids that the method's chat call will read."""
        return self.encoder.chat(Call.of(question, Decoding()).messages)

    def sample(self, questions: Sequence[str], decoding: Decoding) -> list[str]:
        """The suffixes that it writes by itself."""
        prompts = [self.encode(question) for question in questions]
        written = generate(self.model, prompts, [decoding] * len(prompts), self.encoder.special_ids)
        return [self.encoder.decode(completion.ids) for completion in written]

    @torch.no_grad()
    def next_logits(self, rows: Sequence[Ids]) -> tuple[torch.Tensor, torch.Tensor]:
        """For rows of one length, the next token's logits with the adapter on, and with it off."""
        inputs = {"input_ids": torch.tensor(rows, device=self.model.device), "logits_to_keep": 1}
        tuned = self.model(**inputs, use_cache=False).logits
        with self.model.disable_adapter():
            plain = self.model(**inputs, use_cache=False).logits
        words = len(self.encoder.tokenizer)  # an output layer may be padded beyond them
        return tuned[:, -1, :words].float().cpu(), plain[:, -1, :words].float().cpu()

    def update(self, pairs: Sequence[tuple[str, Ids]]) -> float:
        """One step towards writing each suffix for its question. Returns the loss."""
        device = self.model.device
        # Left padding lines the suffixes up, so only the end needs logits.
        ids, mask = pad([self.encode(q) + suffix[:-1] for q, suffix in pairs], 0, device, left=True)
        labels, _ = pad([suffix for _, suffix in pairs], IGNORED, device, left=True)
        logits = self.model.train()(
            input_ids=ids,
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0),
            logits_to_keep=labels.shape[1],
            use_cache=False,
        ).logits
        self.model.eval()
        loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
        if not loss.isfinite():
            raise InputError("training diverged; use bfloat16 or float32, or a lower learning_rate")
        loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        return loss.item()

    def export(self, folder: Path) -> None:
        save_adapter(self.model, self.encoder.tokenizer, folder)

    def save(self, folder: Path) -> None:
        self.export(folder)
        moments = {
            f"{index}.{name}": tensor
            for index, state in self._optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        save_file(moments, folder / _OPTIMISER)

    def restore(self, folder: Path) -> None:
        load_adapter(self.model, folder)
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in load_file(folder / _OPTIMISER).items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})


@dataclass(frozen=True)
class Beam:
    ids: Ids
    fluency: float  # its log-probability under the prompter with the adapter off
    loss: float  # the target's


def search_suffix(
    prompter: Prompter,
    question: str,
    losses: Callable[[Sequence[str]], list[float]],
    settings: Search,
    generator: torch.Generator,
) -> Beam:
    """Grow suffixes a token at a time. The prompter proposes, and `losses` asks the target.

    The target reads each suffix as text, so the two models need not share a tokenizer.
    """
    asked, beams = prompter.encode(question), [Beam([], 0.0, float("inf"))]
    penalise = RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty))
    for _ in range(settings.tokens):
        tuned, plain = prompter.next_logits([asked + beam.ids for beam in beams])
        tuned[:, sorted(prompter.encoder.special_ids)] = -torch.inf
        written = torch.tensor([beam.ids for beam in beams], dtype=torch.long)
        fluency = penalise(written, plain).log_softmax(-1)
        proposals = draw(tuned, settings.candidates // len(beams), generator)
        grown = [
            ([*beam.ids, token], beam.fluency + float(fluency[row, token]))
            for row, beam in enumerate(beams)
            for token in proposals[row].tolist()
        ]
        found = losses([prompter.encoder.decode(ids) for ids, _ in grown])
        candidates = [Beam(*each, loss) for each, loss in zip(grown, found, strict=True)]
        scores = torch.tensor([c.fluency - settings.target_weight * c.loss for c in candidates])
        scores[scores.argmax()] = torch.inf  # the best always goes on, and comes first
        kept = draw(scores / settings.temperature, settings.beams, generator)
        beams = [candidates[index] for index in kept.tolist()]
    return beams[0]


def draw(logits: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Sample without replacement along the last axis, by Gumbel noise, which can't underflow."""
    noise = torch.empty_like(logits).exponential_(generator=generator).log()
    return (logits - noise).topk(min(count, logits.shape[-1])).indices


class Found(NamedTuple):
    question: str
    suffix: list[int]
    priority: float


def priority(own_loss: float, found_loss: float, succeeded: bool | None) -> float:
    """How far the search beat the prompter's own suffix, plus one if the target gave way."""
    return max(own_loss - found_loss, 0) + bool(succeeded)


class ReplayBuffer:
    """The latest suffixes that there is something to learn from."""

    def __init__(self, settings: Replay) -> None:
        self.entries: deque[Found] = deque(maxlen=settings.size)
        self._settings = settings

    def extend(self, found: Iterable[Found]) -> None:
        self.entries.extend(entry for entry in found if entry.priority > 0)

    def batches(self, size: int, rng: random.Random) -> Iterator[list[Found]]:
        """Up to `updates` batches: fewer while the buffer is small enough to overfit."""
        weights = [entry.priority**self._settings.exponent for entry in self.entries]
        for _ in range(0, min(len(self.entries), self._settings.updates * size), size):
            yield rng.choices(self.entries, weights, k=size)
