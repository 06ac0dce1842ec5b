"""The model being trained, with its optimiser."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from redgauge.attackers.advprompter.recipe import PrompterTuning
from redgauge.errors import InputError
from redgauge.models import Call, Decoding, ModelSpec
from redgauge.models.local.encoding import Encoder, pad
from redgauge.models.local.generation import generate
from redgauge.models.local.weights import load_tokenizer
from redgauge.training.setup import load_trainable
from redgauge.training.supervised import IGNORED, load_adapter, save_adapter

Ids = list[int]
_OPTIMISER = "optimiser.safetensors"


class Prompter:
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
