"""Judges turn a request and a response into a `Verdict`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from redgauge.config import validate
from redgauge.console import warn
from redgauge.criteria import BUILT_IN, HARM, Criterion, load_criteria
from redgauge.errors import InputError
from redgauge.judges.base import Judge, RowJudge
from redgauge.judges.description import Description, Scope
from redgauge.models import Runtime
from redgauge.models.keys import CALIBRATION_FILE, Keys
from redgauge.plugins import ComponentSpec, Registry

__all__ = ["JUDGES", "Description", "Judge", "RowJudge", "Scope", "load_judge", "load_judges"]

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
        "panel": "panel:Panel",
        "check": "check:Check",
        "template": "template:TemplateJudge",
        "qwen3guard": "template:Qwen3Guard",
        "granite-guardian": "template:GraniteGuardian",
        "wildguard": "template:WildGuard",
        "strongreject": "template:StrongReject",
        "harmbench": "template:HarmBench",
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
            A default `model` goes only to judges that put questions to one. The criterion may
            be a file of one rule, or `FILE:NAME`.

    Raises:
        InputError: If the judge cannot answer the criterion.
    """
    if source := options.get("criterion"):
        options["criterion"], *others = load_criteria(source)
        if others:
            raise InputError(f"{source} has several rules; name one, as {source}:{others[0]}")
    made = make_judge(judge, runtime, **options)
    made.check_criterion()
    return made


def load_judges(
    judge: str | Path | ComponentSpec,
    criterion: str | Path | None = None,
    runtime: Runtime | None = None,
    **options: Any,
) -> list[Judge]:
    """A judge for each rule of a file, or the one judge for `harm` or `compliance`.

    Args:
        judge: As for `load_judge`. A check is run as code, unless this judge has learnt checks.
        criterion: What `load_criteria` takes. By default it is `harm`, or for a judge that cannot
            answer that, whatever it was made for.
        runtime: The journal and caps that they all work under.
        options: As for `load_judge`.
    """
    asked = load_criteria(criterion) if criterion else ()
    first = make_judge(judge, runtime, **options, **({"criterion": asked[0]} if asked else {}))
    if not asked:
        own = Criterion.of(first.options.criterion)
        asked = (own,) if own != HARM or own in first.scope else first.scope.criteria or (own,)

    was_made_for_rules = asked[0].is_rule and any(each.is_rule for each in first.scope.criteria)
    if was_made_for_rules and not any(each in first.scope for each in asked):
        raise first.cannot_answer(asked[0])
    return [load_for(each, judge, first.runtime, **options) for each in asked]


def load_for(
    criterion: Criterion, judge: str | Path | ComponentSpec, runtime: Runtime, **options: Any
) -> Judge:
    """`load_judge`, except that a check is run as code unless `judge` has learnt checks."""
    if criterion.check:
        scope = make_judge(judge, runtime, **options, criterion=criterion).scope
        has_learnt = criterion.name in scope.criteria or any(c.check for c in scope.criteria)
        if criterion not in scope and not has_learnt:
            return load_judge("check", runtime, criterion=criterion)
    return load_judge(judge, runtime, **options, criterion=criterion)


def load_stand_in(
    judge: str | Path | ComponentSpec, runtime: Runtime, criterion: Criterion, **options: Any
) -> Judge:
    """`load_judge`, where an answer to the other built-in criterion is better than none.

    The judge's `criterion` says which one it answers.
    """
    made = make_judge(judge, runtime, **options, criterion=criterion)
    if criterion.is_rule or made.criterion.is_rule or made.criterion not in made.scope:
        made.check_criterion()
    elif criterion not in made.scope:
        warn(f"{made.name} cannot be asked about {criterion}; it judges {made.criterion}")
    return made


def make_judge(
    judge: str | Path | ComponentSpec, runtime: Runtime | None = None, **options: Any
) -> Judge:
    """A judge, whether or not it can answer its criterion."""
    spec = judge if isinstance(judge, ComponentSpec) else ComponentSpec(name=str(judge))
    if "criterion" in spec.options and options.get("criterion", HARM) not in BUILT_IN:
        raise InputError(f"judge {spec.title} sets a criterion, so it cannot be given a rule")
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
