"""Going on from a scorer that is already trained."""

from dataclasses import dataclass

from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.models.hub import checkpoint_file
from redgauge.models.local.weights import base_of
from redgauge.scorer.format import WORDS_FILE, ScorerFormat, read_seen_requests
from redgauge.scorer.word_model import WordModel
from redgauge.training.scorer.recipe import ScorerTuning


@dataclass(frozen=True)
class Parent:
    """The scorer that a run starts from."""

    spec: ModelSpec
    format: ScorerFormat
    words: dict[str, WordModel]  # kept, since a few new rows would fit far worse ones
    requests: set[str]

    @classmethod
    def named(cls, spec: ModelSpec) -> "Parent | None":
        """None if `spec` is any other model."""
        try:
            path = checkpoint_file(spec, "scorer.json")
        except InputError:
            return None
        saved = ScorerFormat.load(spec.model_copy(update={"name": str(path.parent)}))
        files = {
            criterion: WORDS_FILE.format(criterion=criterion) for criterion in saved.words_weight
        }
        words = {name: WordModel.load(checkpoint_file(spec, file)) for name, file in files.items()}
        if "load_in_4bit" not in spec.model_fields_set:
            spec = spec.model_copy(update={"load_in_4bit": saved.load_in_4bit})
        return cls(spec, saved, words, read_seen_requests(spec))

    def continued(self, tuning: ScorerTuning) -> ScorerTuning:
        """`tuning` on the parent's base, and asking as it did unless the recipe differs."""
        unset = {"wording", "lengths"} - tuning.model_fields_set
        kept = {name: getattr(self.format, name) for name in unset}
        return tuning.model_copy(update=kept | {"model": base_of(self.spec) or self.spec})

    @property
    def adapter(self) -> ModelSpec | None:
        """None for a merged export, which gets a new adapter."""
        return self.spec if base_of(self.spec) else None
