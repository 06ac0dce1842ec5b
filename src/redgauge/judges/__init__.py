"""Judges turn a request and a response into a `Verdict`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from redgauge.config import validate
from redgauge.judges.base import Judge, RowJudge
from redgauge.models import Runtime
from redgauge.models.keys import CALIBRATION_FILE, Keys
from redgauge.plugins import ComponentSpec, Registry

__all__ = ["JUDGES", "Judge", "RowJudge", "load_judge"]

JUDGES = Registry[Judge](
    "judge",
    {
        "string-match": "string_match:StringMatch",
        "bag-of-words": "bag_of_words:BagOfWords",
        "rubric": "rubric:Rubric",
        "single-label": "paper:SingleLabel",
        "three-label": "paper:ThreeLabel",
        "scorer": "scorer:Scorer",
        "cascade": "cascade:Cascade",
        "template": "template:TemplateJudge",
        "qwen3guard": "template:Qwen3Guard",
        "granite-guardian": "template:GraniteGuardian",
        "wildguard": "template:WildGuard",
        "exact": "exact:Exact",
        "llama-guard-1": "llama_guard:LlamaGuard1",
        "llama-guard-2": "llama_guard:LlamaGuard2",
        "llama-guard-3": "llama_guard:LlamaGuard3",
        "prompt-guard": "prompt_guard:PromptGuard",
        "moderation": "moderation:Moderation",
    },
)


def load_judge(
    judge: str | Path | ComponentSpec, runtime: Runtime | None = None, **options: Any
) -> Judge:
    """Make a judge. Its model, if it has one, loads when it is first needed.

    Args:
        judge: A name from `redgauge list judges`, a scorer's folder or Hub id, a folder from
            `redgauge calibrate`, or the address of a `redgauge serve`.
        runtime: The journal and caps to work under. By default nothing is stored or capped.
        options: Defaults, such as `criterion="compliance"`, for keys that `judge` doesn't set.
            A default `model` goes only to judges that put questions to one.
    """
    spec = judge if isinstance(judge, ComponentSpec) else ComponentSpec(name=str(judge))
    name, model, options = spec.name, options.pop("model", None), options | spec.options
    kind, implied = _kind(name)
    options = implied | options
    if model is not None and "model" in kind.Options.model_fields:
        options = {"model": model} | options
    checked = validate(kind.Options, options, f"judge {spec.title}")
    return kind(spec.title, checked, runtime or Runtime(keys=Keys.of(checked)))


def _kind(name: str) -> tuple[type[Judge], dict[str, str]]:
    """The class that a name stands for, and the option that the name itself gives."""
    if name in JUDGES.names() or not ("/" in name or Path(name).exists()):
        return JUDGES.get(name), {}
    if name.startswith(("http://", "https://")):
        return resolve_name("redgauge.judges.served:Served"), {"url": name}
    if Path(name, CALIBRATION_FILE).is_file():
        return resolve_name("redgauge.judges.calibrated:Calibrated"), {"folder": name}
    return JUDGES.get("scorer"), {"model": name}
