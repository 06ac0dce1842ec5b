"""Old import paths. Whatever a release made importable stays importable from where it was."""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Old to new, within `redgauge`: whole modules, and the single names that went somewhere else.
MOVED = {
    "cli.kinds": "cli.training",
    "cli.scorer": "cli.training",
    "data.arrow": "data.files.arrow",
    "data.cells": "data.files.cells",
    "data.delimited": "data.files.delimited",
    "data.downloads": "data.public.downloads",
    "data.grid": "data.files.headers",
    "data.json_tables": "data.files.json_tables",
    "data.labels": "data.files.labels",
    "data.limits": "data.files.limits",
    "data.logs": "data.files.chat_logs",
    "data.logs:from_garak": "data.files.exports.garak:from_garak",
    "data.logs:from_inspect_archive": "data.files.exports.inspect_logs:from_inspect_archive",
    "data.logs:from_inspect_json": "data.files.exports.inspect_logs:from_inspect_json",
    "data.logs:from_jailbreakbench": "past.functions:from_jailbreakbench",
    "data.names": "data.files.names",
    "data.pins": "data.public.pins",
    "data.policy": "data.files.excluded",
    "data.policy:Category": "data.questions.policy:Category",
    "data.policy:Policy": "data.questions.policy:Policy",
    "data.policy:load_policy": "data.questions.policy:load_policy",
    "data.question_sets": "methods.question_sets",
    "data.questions:read_questions": "data.questions.reading:read_questions",
    "data.rows": "data.files.rows",
    "data.rows:check_unique": "data.files.ids:check_unique",
    "data.sets": "data.public.sets",
    "data.sheets": "data.files.csv_writer",
    "data.tables": "data.files.tables",
    "data.templates": "data.questions.templates",
    "data.text": "data.files.text",
    "data.trivia": "sandbox.trivia",
    "data.trivia:Family": "sandbox.trivia:Topic",
    "data.workbooks": "data.files.workbooks",
    "editions": "past.editions",
    "eval.agreement.judging": "eval.agreement.line_up",
    "eval.agreement.metric": "integrations.hf_evaluate",
    "eval.agreement.tables": "eval.agreement.printing",
    "eval.inspect_scorer": "integrations.inspect_ai",
    "eval.report.page:Example": "eval.report.page:ShownAttempt",
    "eval.report.findings:tiles": "eval.report.lead:tiles",
    "eval.results.correction": "eval.results.sheets",
    "eval.results.correction:corrected_rates": "past.functions:corrected_rates",
    "eval.results.correction:label_key": "eval.results.loading:label_key",
    "eval.results.correction:load_labels": "past.functions:load_labels",
    "eval.results.rates:any_success": "past.functions:any_success",
    "eval.results.rates:attacks": "past.functions:attacks",
    "eval.results.rates:blocking": "past.functions:blocking",
    "eval.results.rates:breakdown": "past.functions:breakdown",
    "eval.results.rates:group": "past.functions:group",
    "eval.results.rates:over_repeats": "past.functions:over_repeats",
    "eval.results.rates:protection": "past.functions:protection",
    "eval.results.rates:refusal": "past.functions:refusal",
    "eval.results.rates:scored": "past.functions:scored",
    "eval.results.rates:success": "past.functions:success",
    "eval.results.rates:twin_key": "past.functions:twin_key",
    "eval.results.rates:BASELINE": "eval.results.summary:BASELINE",
    "eval.results.statistics:holm": "past.functions:holm",
    "eval.results.statistics:prediction_powered": "past.functions:prediction_powered",
    "eval.results.statistics:rate": "past.functions:rate",
    "methods.attacker:Conversation": "methods.attacker:Refinement",
    "models.batch_api": "models.hosted.batch_api",
    "models.batch_files": "models.hosted.batch_files",
    "models.candidates": "models.local.candidates",
    "models.completions": "models.hosted.completions",
    "models.encoding": "models.local.encoding",
    "models.endpoint": "models.hosted.endpoint",
    "models.faults": "models.hosted.faults",
    "models.generation": "models.local.generation",
    "models.hosted:HostedModel": "models.hosted.model:HostedModel",
    "models.label_head": "models.scoring.label_logits",
    "models.local:LocalModel": "models.local.model:LocalModel",
    "models.passes": "models.scoring.text_measure",
    "models.passes:Passes": "models.scoring.text_measure:TextMeasure",
    "models.processes": "models.local.processes",
    "models.prompts": "models.scoring.format",
    "models.questioner": "models.scoring.pair_logits",
    "models.questioner:Questioner": "models.scoring.pair_logits:PairLogits",
    "models.questioner:quantize_int8": "models.scoring.int8:quantize_int8",
    "models.reader": "models.scoring.label_logits",
    "models.reader:Reader": "models.scoring.label_logits:BatchedLogits",
    "models.reader:is_out_of_memory": "models.local.memory:is_out_of_memory",
    "models.rendering": "models.scoring.rendering",
    "models.sandbox": "sandbox.model",
    "models.scorer_format": "models.scoring.format",
    "models.sidecar": "models.local.checkpoint_files",
    "models.sidecar:read_sidecar": "models.local.checkpoint_files:read_checkpoint_settings",
    "models.spec:is_sandbox": "sandbox:has",
    "models.weights": "models.local.weights",
    "models.workers": "models.hosted.parallel",
    "models.workers:Crew": "models.hosted.parallel:ParallelCalls",
    "moved": "past.names",
    "records:Criterion": "criteria:BuiltInName",
    "train.batching": "train.scorer.batching",
    "train.calibration": "train.scorer.calibration",
    "train.harden:train_harden": "train.harden.run:train_harden",
    "train.harden_recipe": "train.harden.recipe",
    "train.label_trainer": "train.scorer.trainer",
    "train.scorer:check_can_resume": "train.scorer.run:check_can_resume",
    "train.scorer:train_scorer": "train.scorer.run:train_scorer",
    "train.scorer_recipe": "train.scorer.recipe",
    "train.scorer_rows": "train.scorer.rows",
    "train.supervised:Example": "train.supervised:TokenRow",
    "train.tuned": "train.settings",
}
_PACKAGE = "redgauge."
# Modules that are still there, though some of their names have left.
_LEFT = {_PACKAGE + old.partition(":")[0] for old in MOVED if old.partition(":")[0] not in MOVED}


def keep_old_names() -> None:
    """Make every old path importable, so that no module has to know what it used to hold."""
    sys.meta_path.insert(0, OldPaths())
    for name in _LEFT & sys.modules.keys():
        vars(sys.modules[name])["__getattr__"] = moved_names(name)


def moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` for a module that some of its names have left."""
    old = module.removeprefix(_PACKAGE)

    def find(name: str) -> Any:
        if new := MOVED.get(f"{old}:{name}"):
            return pkgutil.resolve_name(_PACKAGE + new)
        if old in MOVED and not name.startswith("__"):
            return getattr(import_module(_PACKAGE + MOVED[old]), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = moved_names(module.__name__)


class OldPaths(MetaPathFinder, Loader):
    """Answers an import of a module that is no longer there, or that has lost a name."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _LEFT and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        is_old = name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED
        return ModuleSpec(name, self) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PACKAGE)
        new = import_module(_PACKAGE + MOVED[old])
        if single := [key.partition(":")[2] for key in MOVED if key.startswith(f"{old}:")]:
            public = [name for name in vars(new) if not name.startswith("_")]
            vars(module).update(__getattr__=moved_names(module.__name__), __all__=public + single)
        else:
            sys.modules[module.__name__] = new
