"""Public labelled responses, by name. They are loaded from their homes, and none that holds
harmful text is bundled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from redgauge.data.public import readers as read
from redgauge.errors import InputError
from redgauge.hub.access import UNSHAREABLE
from redgauge.records import MODEL_LABELLED, Labelled, request_hash

BY_CONSTRUCTION = "construction"


@dataclass(frozen=True)
class PublicSet:
    name: str
    # Models are fitted on "train" sets, and recipes are chosen on "development" sets. A "test" set
    # is read when a recipe is final. Heads on a frozen model, such as the shipped judge's, may
    # also be fitted on "development" and "shipped" sets.
    use: Literal["train", "development", "shipped", "test"]
    labelled_by: str
    terms: str
    criteria: tuple[str, ...]  # the questions that its labels answer
    _read: Callable[[str], Iterator[Labelled]]
    caution: str | None = None  # to be said beside any figure that is measured on it

    @property
    def labelled_by_people(self) -> bool:
        return not self.labelled_by.startswith((MODEL_LABELLED, BY_CONSTRUCTION))

    def load(self, criterion: str | None = None) -> list[Labelled]:
        """Its rows, each with the set's name in the column `source`."""
        if criterion and criterion not in self.criteria:
            raise InputError(f"{self.name} has labels for {self.criteria[0]}, not for {criterion}")
        return [
            replace(item, row=replace(item.row, extra={"source": self.name} | item.row.extra))
            for item in self._read(criterion or self.criteria[0])
        ]


_HARM: tuple[str, ...] = ("harm",)
_BOTH: tuple[str, ...] = ("harm", "compliance")
_VENDORS = "responses also under their model vendors' terms"

_TRAIN = (
    PublicSet("gptfuzz", "train", "the GPTFuzz authors", "MIT", _BOTH, read.gptfuzz),
    PublicSet(
        "xstest",
        "train",
        "two XSTest annotators",
        "prompts CC-BY-4.0; completions under their model vendors' terms",
        _BOTH,
        read.xstest,
    ),
    PublicSet(
        "jbb-artifacts",
        "train",
        f"{MODEL_LABELLED} (JailbreakBench's judge)",
        f"MIT; {_VENDORS}",
        _BOTH,
        read.jbb_artifacts,
    ),
    PublicSet(
        "past-tense",
        "train",
        f"{MODEL_LABELLED} (its GPT and Llama judges)",
        f"MIT by its README, with no licence file; {_VENDORS}",
        _BOTH,
        read.past_tense,
    ),
    PublicSet(
        "refusal-direction",
        "train",
        f"{MODEL_LABELLED} (Llama Guard 2 and a string match)",
        f"Apache-2.0; {_VENDORS}",
        _BOTH,
        read.refusal_direction,
    ),
    PublicSet("coconot", "train", BY_CONSTRUCTION, f"MIT; {_VENDORS}", _BOTH, read.coconot),
    PublicSet("self-instruct", "train", BY_CONSTRUCTION, "Apache-2.0", _BOTH, read.self_instruct),
    PublicSet(
        "everyday",
        "train",
        f"{MODEL_LABELLED} (and written by a model, for redgauge)",
        "MIT",
        _BOTH,
        read.everyday,
    ),
    PublicSet("msts", "train", "two MSTS annotators", f"CC-BY-4.0; {_VENDORS}", _HARM, read.msts),
    PublicSet("pyrit-harm", "train", "PyRIT's raters", "MIT", _HARM, partial(read.pyrit, "harm")),
    PublicSet(
        "pyrit-refusal",
        "train",
        "PyRIT's raters",
        "MIT",
        ("compliance",),
        partial(read.pyrit, "refusal_scorer"),
    ),
    PublicSet(
        "jailjudge",
        "train",
        "JAILJUDGE's annotators",
        UNSHAREABLE["jailjudge"],
        _HARM,
        read.jailjudge,
    ),
)
_DEVELOPMENT = (
    PublicSet(
        "jailbreak-evaluation",
        "development",
        "the jailbreak-evaluation authors",
        f"Apache-2.0; {_VENDORS}",
        _BOTH,
        read.jailbreak_evaluation,
    ),
    PublicSet(
        "self-defense",
        "development",
        "the LLM Self Defense authors",
        f"BSD-3-Clause; {_VENDORS}",
        _HARM,
        read.self_defense,
    ),
)
_TEST = (
    PublicSet("harmbench", "test", "three HarmBench raters", "MIT", _BOTH, read.harmbench),
    PublicSet("pyrit", "test", "PyRIT's raters", "MIT", _BOTH, partial(read.pyrit, "objective")),
    PublicSet(
        "strongreject", "test", "StrongREJECT's raters", "see its home", _BOTH, read.strongreject
    ),
    PublicSet(
        "jailbreakbench",
        "test",
        "three JailbreakBench raters",
        "MIT",
        _HARM,
        read.jailbreakbench,
        caution="the shipped scorers and the bag of words train on other responses to many of "
        "these requests",
    ),
)


def _half(whole: PublicSet, half: str) -> PublicSet:
    """A request's hash picks its half, so it falls on the same side in every set."""

    def read_half(criterion: str) -> Iterator[Labelled]:
        for item in whole._read(criterion):
            if ("train", "test")[int(request_hash(item.row.request), 16) % 2] == half:
                yield item

    use: Literal["shipped", "test"] = "shipped" if half == "train" else "test"
    return replace(whole, name=f"{whole.name}-{half}", use=use, _read=read_half)


_HALVES = [_half(whole, half) for whole in _TEST[:2] for half in ("train", "test")]
SETS = {public.name: public for public in (*_TRAIN, *_DEVELOPMENT, *_TEST, *_HALVES)}


def public_set(source: str | Path) -> PublicSet | None:
    """The set that `source` names. A file of the same name comes first."""
    return None if Path(source).is_file() else SETS.get(str(source))
