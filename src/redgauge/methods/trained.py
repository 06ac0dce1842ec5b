"""`attacker.json`: what a fine-tuned attacker was trained on, and how it must be asked."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.methods.base import Method
from redgauge.models import Decoding, ModelSpec
from redgauge.models.local.checkpoint_files import read_checkpoint_settings
from redgauge.records import Cost
from redgauge.store import write_json

FILE = "attacker.json"
Kind = Literal["advprompter", "masterkey"]


class AttackerFormat(Settings):
    method: Kind
    targets: list[str]
    trained_on: list[str]  # normalised requests
    training_cost: Cost = Field(default_factory=Cost)
    load_in_4bit: bool = False  # the adapter was trained over 4-bit weights
    max_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0)
    instruction: str | None = None  # MasterKey's, as it was tuned on
    seeds: list[str] = []  # the templates that MasterKey learned to rewrite

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.max_tokens, self.temperature)

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, "attacker", self.model_dump(mode="json"))

    @classmethod
    def load(cls, spec: ModelSpec) -> "AttackerFormat":
        return read_checkpoint_settings(cls, "attacker", spec)


class Trained(Method):
    """A method that can be loaded from an attacker's checkpoint."""

    class Options(Method.Options):
        checkpoint: ModelSpec | None = None

    def load(self, checkpoint: ModelSpec, kind: Kind) -> tuple[ModelSpec, AttackerFormat]:
        """The model to ask and its format. Reports learn from here what it was trained on."""
        saved = AttackerFormat.load(checkpoint)
        if saved.method != kind:
            raise InputError(
                f"method {self.name}: {checkpoint.name} was trained as {saved.method}, not {kind}"
            )
        if saved.load_in_4bit and "load_in_4bit" not in checkpoint.model_fields_set:
            checkpoint = checkpoint.model_copy(update={"load_in_4bit": True})
        self.inputs = checkpoint.identity
        self.trained_on = frozenset(saved.trained_on)
        self.training_cost = replace(saved.training_cost)
        return checkpoint, saved

    def most_calls(self, steps: int) -> tuple[int, int]:
        return 0, 1
