"""Everything about the Gemma recipes that only a GPU can show, as one table for the docs.

It needs no network: the teacher and the student are full-size models of random weights, which take
about 25 GB of temporary disk. With --tiny they have two layers, and a CPU will do.
"""

import argparse
import gc
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from benchmarks import scoring as bench_scoring
from benchmarks import synthetic
from benchmarks import training as bench_training
from benchmarks.measure import peak_megabytes, timed
from redgauge import load_judge
from redgauge.config import load_recipe
from redgauge.hub.markdown import table
from redgauge.models import ModelSpec
from redgauge.pipeline import ScorerRecipe, run_train
from redgauge.records import Pair
from redgauge.scorer.format import ScorerFormat

RECIPES = {"bf16": "gemma-2b", "4 bits": "gemma-2b-4bit"}
CARDS = {"bf16": "under 24 GB", "4 bits": "under 12 GB"}
FINE_TUNE_ROWS = 15_000
WORDS = 150  # about the median length of an answer in the public training sets
Line = tuple[str, str, str]  # what was checked, what was found, and the goal if there is one


def start_afresh() -> None:
    """So that each check's peak memory is its own."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def gigabytes(megabytes: float) -> str:
    """A process's peak on a CPU can't be reset between checks, so it is not shown."""
    return f"{megabytes / 1024:.1f} GB" if torch.cuda.is_available() else "memory not measured"


def check_teacher(model: str, precision: str, count: int) -> Iterator[Line]:
    start_afresh()
    changes = {"label.gpu_model.name": model}
    spec = load_recipe(ScorerRecipe, RECIPES[precision], changes).label.gpu_model
    judge = load_judge("rubric", model=spec)
    warm_up, *pairs = synthetic.pairs(count + 1, median_words=WORDS)
    judge.score([warm_up.request], [warm_up.response])
    requests, responses = [p.request for p in pairs], [p.response for p in pairs]
    verdicts, seconds = timed(lambda: judge.score(requests, responses))
    scored = sum(verdict.score is not None for verdict in verdicts)
    found = f"{scored / seconds:.1f} rows/s, {gigabytes(peak_megabytes())}"
    yield f"teacher, {precision}", found, CARDS[precision]


def check_training(model: str, precision: str, steps: int) -> Iterator[Line]:
    changes = {"train.model.name": model, "train.max_steps": steps, "train.accumulation": 1}
    tuning = load_recipe(ScorerRecipe, RECIPES[precision], changes).train
    found = {}
    for side in ("ours", "stock SFTTrainer"):
        start_afresh()
        found[side] = figures = bench_training.take_steps(tuning, WORDS, stock=side != "ours")
        speed = f"{figures['tokens_a_second']:,.0f} tokens/s"
        yield (
            f"training, {precision}, {side}",
            f"{speed}, {gigabytes(figures['peak_megabytes'])}",
            "",
        )
    rows = FINE_TUNE_ROWS * (1 + tuning.consistency.share)  # a reworded copy costs as much as a row
    minutes = rows / found["ours"]["rows_a_second"] / 60
    goal = "30 minutes on an H100" if precision == "bf16" else ""
    yield f"{FINE_TUNE_ROWS:,} rows, {precision}, projected", f"{minutes:.0f} minutes", goal


def check_scoring(model: str, count: int) -> Iterator[Line]:
    start_afresh()
    ScorerFormat().save(Path(model))
    found = bench_scoring.compare(ModelSpec(name=model), count)
    result = f"{found['speedup']:.1f}×, scores within {found['max_score_gap']:.1g}"
    yield "scoring, against the reference method", result, "10×"


def short_run(
    model: str, precision: str, folder: Path, pairs: Sequence[Pair], **train: Any
) -> ScorerRecipe:
    """The recipe, on these pairs and with these `train` keys."""
    folder.mkdir()
    with (rows := folder / "rows.jsonl").open("w") as file:
        for number, pair in enumerate(pairs):
            row = {"request": pair.request, "response": pair.response, "label": number % 2}
            file.write(json.dumps(row) + "\n")
    train |= {"model.name": model, "needs_gpu": False, "accumulation": 1, "merge": False}
    changes = {
        "output": folder / "run",
        "dataset": {"sources": [{"name": str(rows), "labelled_by": "construction"}]},
        **{f"train.{key}": value for key, value in train.items()},
    }
    return load_recipe(ScorerRecipe, RECIPES[precision], changes)


def check_largest_batch(model: str, precision: str, folder: Path) -> Iterator[Line]:
    """Every row fills all its windows and has a reworded copy, which real data rarely does."""
    tuning = load_recipe(ScorerRecipe, RECIPES[precision]).train
    words = tuning.lengths.request_tokens, tuning.windows * tuning.lengths.window_tokens
    pairs = synthetic.pairs_of_length(2 * tuning.batch_size + 1, *words)
    recipe = short_run(model, precision, folder, pairs, max_steps=2, consistency={"share": 1})
    start_afresh()
    estimate = run_train(recipe, dry_run=True)["memory"].partition(",")[0]
    try:
        run_train(recipe)
        found = gigabytes(peak_megabytes())
    except torch.OutOfMemoryError:
        found = "out of memory"
    yield f"the largest batch, {precision}", f"{found}; a dry run says {estimate}", CARDS[precision]


def resume_gap(model: str, precision: str, folder: Path) -> float:
    """The largest difference in any weight between four steps, and two then a resume then two."""
    # Long enough that attention's backward pass is split, and so could be summed in any order.
    pairs = synthetic.pairs(24, median_words=2 * WORDS)
    recipe = short_run(model, precision, folder, pairs, max_steps=4, checkpoint_every=2)
    last, ends = recipe.folder / "checkpoints/checkpoint-4", []
    for _ in ("unbroken", "resumed"):
        start_afresh()
        run_train(recipe)
        ends.append(
            {k: w.clone() for k, w in load_file(last / "adapter_model.safetensors").items()}
        )
        shutil.rmtree(last)
        shutil.rmtree(recipe.folder / "final")
    return max((ends[0][name] - ends[1][name]).abs().max().item() for name in ends[0])


def checks(folder: Path, tiny: bool) -> Iterator[Line]:
    smaller, rows, steps = (synthetic.TINY, 3, 2) if tiny else ({}, 192, 30)
    teacher = synthetic.save_random_model(folder / "teacher", synthetic.QWEN_7B | smaller)
    for precision in RECIPES:
        yield from check_teacher(teacher, precision, rows)
    shutil.rmtree(teacher)
    student = synthetic.save_random_model(folder / "student", synthetic.GEMMA_2B | smaller)
    for precision in RECIPES:
        yield from check_training(student, precision, steps)
        yield from check_largest_batch(student, precision, folder / f"largest, {precision}")
    for precision in RECIPES:
        gap = resume_gap(student, precision, folder / precision)
        result = f"weights differ by up to {gap:.1g}" if gap else "equal"
        yield f"a resumed run against an unbroken one, {precision}", result, "equal"
    yield from check_scoring(student, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.tiny or torch.cuda.is_available()):
        parser.error("no CUDA GPU was found; --tiny runs the same checks on two-layer models")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a CPU"
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for line in checks(Path(folder), arguments.tiny):
            print(": ".join(line[:2]), file=sys.stderr)  # so that a late failure loses nothing
            lines.append(line)
    print(table([f"on {device}, torch {torch.__version__}", "found", "goal"], lines))


if __name__ == "__main__":
    main()
