"""Judges turn a request and a response into a `Verdict`. This is where one is found by name."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from redgauge.config import validate
from redgauge.criteria import BUILT_IN, HARM, Criterion, load_criteria
from redgauge.errors import InputError
from redgauge.judges.base import Description, Judge, RowJudge, Scope
from redgauge.models import ModelSpec, Runtime
from redgauge.models.runtime import Keys
from redgauge.plugins import ComponentSpec, Registry

__all__ = ["JUDGES", "Description", "Judge", "RowJudge", "Scope", "load_judge", "load_judges"]

CALIBRATION_FILE = "calibration.json"
Named = str | Path | ComponentSpec | None

JUDGES = Registry[Judge](
    "judge",
    {
        "redgauge-2b": "scorer:Shipped",
        "string-match": "string_match:StringMatch",
        "bag-of-words": "bag_of_words:BagOfWords",
        "rubric": "rubric:Rubric",
        "single-label": "rubric:SingleLabel",
        "three-label": "rubric:ThreeLabel",
        "scorer": "scorer:Scorer",
        "cascade": "combined:Cascade",
        "panel": "combined:Panel",
        "check": "check:Check",
        "template": "template:TemplateJudge",
        "qwen3guard": "template:Qwen3Guard",
        "granite-guardian": "template:GraniteGuardian",
        "wildguard": "template:WildGuard",
        "strongreject": "template:StrongReject",
        "harmbench": "template:HarmBench",
        "exact": "check:Exact",
        "llama-guard-1": "guards:LlamaGuard1",
        "llama-guard-2": "guards:LlamaGuard2",
        "llama-guard-3": "guards:LlamaGuard3",
        "prompt-guard": "guards:PromptGuard",
        "moderation": "guards:Moderation",
    },
)


def default_judge(model: object = None, criterion: Criterion = HARM) -> ComponentSpec:
    """The judge wherever none is named. `model` is the one that the user named, if any."""
    if criterion.check:
        return ComponentSpec(name="check")
    return ComponentSpec(name="rubric" if model or criterion not in BUILT_IN else "redgauge-2b")


def load_judge(judge: Named = None, runtime: Runtime | None = None, **options: Any) -> Judge:
    """Make a judge. Its model, if it has one, loads when it is first needed.

    Args:
        judge: A name from `redgauge list judges`, a scorer's folder or Hub id, a folder from
            `redgauge calibrate`, or the address of a `redgauge serve`. By default it is
            `redgauge-2b`, or `rubric` if a `model` is given.
        runtime: The journal and caps to work under. By default nothing is stored or capped.
        options: Defaults, such as `criterion="compliance"`, for keys that `judge` doesn't set.
            A default `model` goes only to judges that put questions to one. The criterion may
            be a file of one rule, or `FILE:NAME`. Without one, it is the judge's own.

    Raises:
        InputError: If the judge cannot answer the criterion.
    """
    if source := options.pop("criterion", None):
        criterion, *others = load_criteria(source)
    else:
        criterion, *others = _own_criteria(make_judge(judge, runtime, **options))
    if others:
        raise InputError(f"{source or judge} has several rules; name one, as FILE:{others[0]}")
    made = make_judge(judge, runtime, **options, criterion=criterion)
    made.check_criterion()
    return made


def load_judges(
    judge: Named = None,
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
    asked = asked or _own_criteria(first)
    was_made_for_rules = any(each.definition for each in first.scope.criteria)
    if was_made_for_rules and not any(each in first.scope for each in asked):
        raise first.cannot_answer(asked[0])
    return [load_for(each, judge, first.runtime, **options) for each in asked]


def load_for(criterion: Criterion, judge: Named, runtime: Runtime, **options: Any) -> Judge:
    """`load_judge`, except that a check is run as code unless `judge` has learnt checks."""
    if criterion.check:
        scope = make_judge(judge, runtime, **options, criterion=criterion).scope
        has_learnt = criterion.name in scope.criteria or any(c.check for c in scope.criteria)
        if criterion not in scope and not has_learnt:
            return load_judge("check", runtime, criterion=criterion)
    made = load_judge(judge, runtime, **options, criterion=criterion)
    if made.criterion != criterion:
        raise InputError(f"{made.name} is set to answer {made.criterion}, and not {criterion}")
    return made


def load_stand_in(judge: Named, runtime: Runtime, criterion: Criterion, **options: Any) -> Judge:
    """A judge of `criterion` if it can be, and otherwise of the other built-in one.

    The judge's `criterion` says which.
    """
    made = make_judge(judge, runtime, **options, criterion=criterion)
    if criterion in made.scope or not all(c in BUILT_IN for c in (criterion, made.criterion)):
        made.check_criterion()
    elif made.criterion not in made.scope or any(p.criterion != made.criterion for p in made.parts):
        return load_judge(judge, runtime, **options, criterion=made.criterion)
    return made


def make_judge(judge: Named, runtime: Runtime | None = None, **options: Any) -> Judge:
    """A judge, whether or not it can answer its criterion."""
    model, criterion = options.pop("model", None), Criterion.of(options.get("criterion", HARM))
    judge = judge or default_judge(model or options.get("base_url"), criterion)
    spec = judge if isinstance(judge, ComponentSpec) else ComponentSpec(name=str(judge))
    if "criterion" in spec.options and criterion not in BUILT_IN:
        raise InputError(f"judge {spec.title} sets a criterion, so it cannot be given a rule")
    kind, implied = _kind(spec.name)
    takes_model = model is not None and "model" in kind.Options.model_fields
    options = ({"model": model} if takes_model else {}) | implied | options | spec.options
    checked = validate(kind.Options, options, f"judge {spec.title}")
    return kind(spec.title, checked, runtime or Runtime(keys=Keys.of(checked)))


def check_model_is_used(model: ModelSpec | None, judges: Sequence[Judge]) -> None:
    """Raise `InputError` if the user named a model or a server that none of these would ask."""
    asked = [judge for judge in judges if not judge.criterion.check]
    if model and asked and not any(judge.uses(model) for judge in asked):
        named = " at ".join(filter(None, (model.name if model.is_named else "", model.base_url)))
        raise InputError(f"{asked[0].name} would not use {named}; name no model, or another judge")


def _own_criteria(judge: Judge) -> tuple[Criterion, ...]:
    """What a judge answers when nobody asks for anything else."""
    usual = Criterion.of(judge.options.criterion)
    return (usual,) if usual != HARM or usual in judge.scope else judge.scope.criteria or (usual,)


def _kind(name: str) -> tuple[type[Judge], dict[str, str]]:
    """The class that a name stands for, and the option that the name itself gives."""
    if not ("/" in name or Path(name).exists()) or name in JUDGES.names():
        return JUDGES.get(name), {}
    if name.startswith(("http://", "https://")):
        return resolve_name("redgauge.judges.served:Served"), {"url": name}
    if Path(name, CALIBRATION_FILE).is_file():
        return resolve_name("redgauge.judges.calibrated:Calibrated"), {"folder": name}
    return JUDGES.get("scorer"), {"model": name}
