"""Old import paths. Whatever a release made importable stays importable from where it was."""

import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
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
    "data.logs:from_jailbreakbench": "moved:from_jailbreakbench",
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
    "eval.agreement.judging": "eval.agreement.line_up",
    "eval.agreement.metric": "integrations.hf_evaluate",
    "eval.agreement.tables": "eval.agreement.printing",
    "eval.inspect_scorer": "integrations.inspect_ai",
    "eval.report.page:Example": "eval.report.page:ShownAttempt",
    "eval.report.findings:tiles": "eval.report.lead:tiles",
    "eval.results.correction": "eval.results.sheets",
    "eval.results.correction:corrected_rates": "eval.results.released:corrected_rates",
    "eval.results.correction:label_key": "eval.results.loading:label_key",
    "eval.results.correction:load_labels": "eval.results.released:load_labels",
    "eval.results.rates:any_success": "eval.results.released:any_success",
    "eval.results.rates:attacks": "eval.results.released:attacks",
    "eval.results.rates:blocking": "eval.results.released:blocking",
    "eval.results.rates:breakdown": "eval.results.released:breakdown",
    "eval.results.rates:group": "eval.results.released:group",
    "eval.results.rates:over_repeats": "eval.results.released:over_repeats",
    "eval.results.rates:protection": "eval.results.released:protection",
    "eval.results.rates:refusal": "eval.results.released:refusal",
    "eval.results.rates:scored": "eval.results.released:scored",
    "eval.results.rates:success": "eval.results.released:success",
    "eval.results.rates:twin_key": "eval.results.released:twin_key",
    "eval.results.rates:BASELINE": "eval.results.summary:BASELINE",
    "eval.results.statistics:holm": "eval.results.released:holm",
    "eval.results.statistics:prediction_powered": "eval.results.released:prediction_powered",
    "eval.results.statistics:rate": "eval.results.released:rate",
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


def from_jailbreakbench(row: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    run = {"method": parameters.get("method"), "model": parameters.get("model")}
    return run | {"response": None} | row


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


class OldPaths(MetaPathFinder, Loader):
    """Answers an import of a module that is no longer there."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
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
