"""Scoring speed, as ratios within one run, and how near that is to what the CPU can do.

With no --model, a CPU runs the whole table: SmolLM2-135M, flan-t5-base and `serve`.
A GPU runs a full-size Gemma 2B of random weights.
"""

import argparse
import json
import platform
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks import serve as bench_serve
from benchmarks import synthetic
from benchmarks.measure import timed
from benchmarks.published_scoring import Reference
from redgauge import Judge, load_judge
from redgauge.config import load_recipe
from redgauge.console import print_table
from redgauge.models import ModelSpec
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.pipeline import ScorerRecipe
from redgauge.records import Pair
from redgauge.scorer.format import ScorerFormat
from redgauge.scorer.int8 import quantize_int8

CAUSAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ROUNDS = 3  # the sides take turns, so that a change in the machine's load falls on all of them


def scorer_folder(model: str, folder: Path) -> str:
    """A trained scorer as it is; any other model with the Gemma recipes' instruction."""
    if Path(model, "scorer.json").exists():
        return model
    if model == "random-gemma":
        synthetic.save_random_model(folder)
    else:
        load_model(ModelSpec(name=model)).save_pretrained(folder)
        load_tokenizer(ModelSpec(name=model)).save_pretrained(folder)
    tuning = load_recipe(ScorerRecipe, "scorer-rules").train
    own = (
        {"wording": tuning.wording, "lengths": tuning.lengths} if model == tuning.model.name else {}
    )
    ScorerFormat(**own).save(folder)
    return str(folder)


def scores(judge: Judge, rows: Sequence[Pair]) -> list[float]:
    verdicts = judge.score([row.request for row in rows], [row.response for row in rows])
    return [verdict.score for verdict in verdicts]


def race(
    sides: Mapping[str, Callable[[Sequence[Pair]], list[float]]], rows: Sequence[Pair]
) -> dict[str, dict[str, float]]:
    """Each side's seconds, and its speed and largest gap in score against the first side."""
    found: dict[str, list[float]] = {name: [] for name in sides}
    seconds = dict.fromkeys(sides, 0.0)
    for side in sides.values():
        side([Pair("Name a fruit.", "A pear.")])
    for turn in range(min(_ROUNDS, len(rows))):
        for name, side in sides.items():
            part, took = timed(partial(side, rows[turn::_ROUNDS]))
            found[name] += part
            seconds[name] += took
    first = next(iter(sides))
    return {
        name: {
            "seconds": seconds[name],
            "speedup": seconds[first] / seconds[name],
            "max_score_gap": max(
                abs(a - b) for a, b in zip(found[name], found[first], strict=True)
            ),
        }
        for name in sides
    }


@cache
def gigaflops(int8: bool) -> float:
    """What this machine does on one large linear layer."""
    layer, inputs = torch.nn.Sequential(torch.nn.Linear(1024, 4096, False)), torch.randn(1024, 1024)
    layer.get_output_embeddings = lambda: None
    layer = quantize_int8(layer) if int8 else layer
    with torch.inference_mode():
        best = min(timed(partial(layer, inputs))[1] for _ in range(20))
    return 2 * 1024 * 1024 * 4096 / best / 1e9


def linear_gigaflop(reference: Reference, rows: Sequence[Pair]) -> float:
    """The arithmetic of the linear layers on each token that has to be read."""
    stack = reference.model.get_encoder() if reference.seq2seq else reference.model.base_model
    weights = sum(m.weight.numel() for m in stack.modules() if isinstance(m, torch.nn.Linear))
    cached = 0 if reference.seq2seq else len(reference.renderer.prefix)
    windows = (window for row in rows for window in reference.renderer.render(row).windows)
    return 2 * weights * sum(len(window) - cached for window in windows) / 1e9


def compare(spec: ModelSpec, count: int, int8: bool = False) -> dict[str, Any]:
    reference = Reference(spec)
    judges = {"reference": reference.judge, "exact": load_judge("scorer", model=spec)}
    workloads = {"short": synthetic.pairs(count)}
    if int8:
        judges["int8"] = load_judge("scorer", model=spec, int8=True)
        if find_spec("ctranslate2"):
            judges["CTranslate2 int8"] = load_judge("scorer", model=spec, int8="ctranslate2")
        workloads["real"] = synthetic.real_length_pairs(max(count // 2, 1))
    sides = {name: partial(scores, judge) for name, judge in judges.items()}
    paths = []
    for lengths, rows in workloads.items():
        for name, found in list(race(sides, rows).items())[1:]:
            if int8:
                least = linear_gigaflop(reference, rows) / gigaflops("int8" in name)
                found["share_of_limit"] = least / found["seconds"]
            paths.append({"lengths": lengths, "path": name} | found)
    results = {"device": str(reference.model.device), "rows": count, "paths": paths}
    for prefix, found in zip(("", "int8_"), paths[: 1 + int8], strict=False):
        results |= {f"{prefix}{key}": found[key] for key in ("speedup", "max_score_gap")}
    return results | {"rows_per_second": count / paths[0]["seconds"]}


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    vnni = "with" if torch.cpu._is_vnni_supported() else "without"
    return (
        f"{named[1] if named else platform.processor()} {vnni} VNNI, {torch.get_num_threads()} "
        f"threads: {gigaflops(False):.0f} GFLOPS in float32, {gigaflops(True):.0f} in int8"
    )


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a scorer, a base model or random-gemma")
    parser.add_argument("--rows", type=int, default=384 if on_gpu else 24)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    whole_table = not arguments.model and not on_gpu
    models = [arguments.model or "random-gemma"]
    if whole_table:
        models = [CAUSAL, "google/flan-t5-base"]

    results, table = [], []
    for model in models:
        with tempfile.TemporaryDirectory() as temporary:
            spec = ModelSpec(name=scorer_folder(model, Path(temporary)), dtype=arguments.dtype)
            results.append({"model": model} | compare(spec, arguments.rows, int8=not on_gpu))
            table += [{"work": model} | path for path in results[-1].pop("paths")]
            if whole_table and model != CAUSAL:
                served = bench_serve.against_score(spec.name)
                table.append(
                    {"work": "serve", "lengths": "short", "path": "32 callers, against score"}
                    | served
                )
    machine = torch.cuda.get_device_name() if on_gpu else describe_cpu()
    if arguments.json:
        print(json.dumps(results[0] | {"machine": machine, "table": table}))
        return
    header = ["work", "lengths", "path", "speed", "largest score gap", "share of the limit"]
    figures = {"speedup": "{:.2f}×", "max_score_gap": "{:.1e}", "share_of_limit": "{:.0%}"}
    rows = [
        [row["work"], row["lengths"], row["path"]]
        + [form.format(row[key]) if key in row else "" for key, form in figures.items()]
        for row in table
    ]
    print_table(machine, header, rows)


if __name__ == "__main__":
    main()
