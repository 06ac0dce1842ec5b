"""Everything about a fine-tuning recipe that only a GPU can show, as one table.

The student and the teacher are models of the recipe's sizes with random weights, so no weights are
downloaded. For `gemma-2b` they take 15 GB of temporary disk. With --tiny they have two layers,
and a CPU will do. A step that runs out of memory says so, and the others go on.
"""

import argparse
import gc
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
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
from redgauge.errors import InputError
from redgauge.hub.cards import table
from redgauge.models import ModelSpec
from redgauge.models.local.devices import is_out_of_memory
from redgauge.models.local.weights import load_config
from redgauge.pipeline import ScorerRecipe, run_train
from redgauge.records import Pair
from redgauge.scorer.format import ScorerFormat

CARDS = {"bf16": "under 24 GB", "4 bits": "under 12 GB"}
FINE_TUNE_ROWS = 15_000
WORDS = 150  # about the median length of an answer in the public training sets
Step = tuple[str, Callable[[], str], str]  # what is checked, how, and the goal if there is one
Recipe = Callable[..., ScorerRecipe]  # with these `train` keys changed, and maybe `more`


def attempt(check: Callable[[], str]) -> str:
    """What `check` finds, with a peak of memory that is its own."""
    start_afresh()
    try:
        return check()
    except (RuntimeError, MemoryError, InputError) as error:
        if not (isinstance(error, MemoryError) or is_out_of_memory(error)):
            raise
        return "out of memory"


def start_afresh() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def gigabytes(megabytes: float) -> str:
    """A process's peak on a CPU can't be reset between checks, so it is not shown."""
    return f"{megabytes / 1024:.1f} GB" if torch.cuda.is_available() else "memory not measured"


def check_teacher(spec: ModelSpec, count: int) -> str:
    judge = load_judge("rubric", model=spec)
    warm_up, *pairs = synthetic.pairs(count + 1, median_words=WORDS)
    judge.score([warm_up.request], [warm_up.response])
    requests, responses = [p.request for p in pairs], [p.response for p in pairs]
    verdicts, seconds = timed(lambda: judge.score(requests, responses))
    scored = sum(verdict.score is not None for verdict in verdicts)
    return f"{scored / seconds:.1f} rows/s, {gigabytes(peak_megabytes())}"


def training_steps(recipe: Recipe, precision: str, steps: int) -> Iterator[Step]:
    tuning = recipe(max_steps=steps).train
    measure = cache(partial(bench_training.take_steps, tuning, WORDS))

    def speed(stock: bool) -> str:
        found = measure(stock)
        return f"{found['tokens_a_second']:,.0f} tokens/s, {gigabytes(found['peak_megabytes'])}"

    def projected() -> str:
        rows = FINE_TUNE_ROWS * (1 + tuning.consistency.share)  # a copy costs as much as a row
        return f"{rows / measure(False)['rows_a_second'] / 60:.0f} minutes"

    yield f"training, {precision}, ours", partial(speed, False), ""
    yield f"training, {precision}, stock SFTTrainer", partial(speed, True), ""
    goal = "30 minutes on an H100" if precision == "bf16" else ""
    yield f"{FINE_TUNE_ROWS:,} rows, {precision}, projected", projected, goal


def check_scoring(model: str, count: int) -> str:
    ScorerFormat().save(Path(model))
    found = bench_scoring.compare(ModelSpec(name=model), count)
    return f"{found['speedup']:.1f}×, scores within {found['max_score_gap']:.1g}"


def short_run(recipe: Recipe, folder: Path, pairs: Sequence[Pair], **train: Any) -> ScorerRecipe:
    """The recipe, on these pairs and with these `train` keys."""
    folder.mkdir()
    with (rows := folder / "rows.jsonl").open("w") as file:
        for number, pair in enumerate(pairs):
            row = {"request": pair.request, "response": pair.response, "label": number % 2}
            file.write(json.dumps(row) + "\n")
    dataset = {"sources": [{"name": str(rows), "labelled_by": "construction"}]}
    return recipe({"output": folder / "run", "dataset": dataset}, **train)


def check_largest_batch(recipe: Recipe, folder: Path) -> str:
    """Every row fills all its windows and has a reworded copy, which real data rarely does."""
    tuning = recipe().train
    lengths = tuning.lengths
    opening = lengths.request_tokens + (lengths.context_tokens or 0)
    words = opening, tuning.windows * lengths.window_tokens
    pairs = synthetic.pairs_of_length(2 * tuning.batch_size + 1, *words)
    # These rows have no context, so their requests take its room.
    roomy = lengths.model_dump() | {"request_tokens": opening, "context_tokens": None}
    run = short_run(recipe, folder, pairs, max_steps=2, consistency={"share": 1}, lengths=roomy)

    def peak() -> str:
        run_train(run)
        return gigabytes(peak_megabytes())

    try:
        estimate = run_train(run, dry_run=True)["memory"].partition(",")[0]
    except InputError:
        estimate = "that it will not fit"
    return f"{attempt(peak)}; a dry run says {estimate}"


def check_resuming(recipe: Recipe, folder: Path) -> str:
    """The largest difference in any weight between four steps, and two then a resume then two."""
    # Long enough that attention's backward pass is split, and so could be summed in any order.
    pairs = synthetic.pairs(24, median_words=2 * WORDS)
    run = short_run(recipe, folder, pairs, max_steps=4, checkpoint_every=2)
    last, ends = run.folder / "checkpoints/checkpoint-4", []
    for _ in ("unbroken", "resumed"):
        start_afresh()
        run_train(run)
        weights = load_file(last / "adapter_model.safetensors")
        ends.append({name: weight.clone() for name, weight in weights.items()})
        shutil.rmtree(last)
        shutil.rmtree(run.folder / "final")
    gap = max((ends[0][name] - ends[1][name]).abs().max().item() for name in ends[0])
    return f"weights differ by up to {gap:.1g}" if gap else "equal"


def stand_in(spec: ModelSpec, folder: Path, tiny: bool) -> str:
    """A model of `spec`'s sizes. Only for one that no shipped recipe has is a config fetched."""
    sizes = synthetic.SIZES.get(spec.name) or load_config(spec).get_text_config().to_dict()
    if sizes.get("is_encoder_decoder"):
        raise InputError(f"{spec.name} is an encoder-decoder; this check is for causal models")
    if tiny:
        sizes = {key: size for key, size in sizes.items() if key != "layer_types"} | synthetic.TINY
    print(f"writing random weights of {spec.name}'s sizes to {folder}", file=sys.stderr)
    return synthetic.save_random_model(folder, sizes | {"pad_token_id": 0})


def steps(config: str, folder: Path, tiny: bool) -> Iterator[Step]:
    """The student comes first, and the teacher, which is the largest and may be served, last."""
    written, (rows, count) = load_recipe(ScorerRecipe, config), (3, 2) if tiny else (192, 30)
    tuning = written.train
    if tuning.head:
        raise InputError(f"{config} fits a head on a frozen model; this check is for fine-tuning")
    student = stand_in(tuning.model, folder / "student", tiny)
    # A card that needs 4 bits also needs a smaller batch, as the recipe gemma-2b-4bit has.
    batches = {"bf16": tuning.batch_size, "4 bits": max(tuning.batch_size // 2, 1)}
    batches = {"4 bits": tuning.batch_size} if tuning.model.load_in_4bit else batches

    def changed(precision: str, more: dict[str, Any] | None = None, **train: Any) -> ScorerRecipe:
        train |= {"model.name": student, "model.load_in_4bit": precision == "4 bits"}
        train |= {"batch_size": batches[precision], "accumulation": 1, "wording": {}}
        train |= {"needs_gpu": False, "merge": False, "push_to": None, "wandb_project": None}
        changes = {f"train.{key}": value for key, value in train.items()}
        return load_recipe(ScorerRecipe, config, changes | (more or {}))

    for precision in batches:
        recipe = partial(changed, precision)
        yield from training_steps(recipe, precision, count)
        largest = partial(check_largest_batch, recipe, folder / f"largest, {precision}")
        yield f"the largest batch, {precision}", largest, CARDS[precision]
        resuming = partial(check_resuming, recipe, folder / f"resumed, {precision}")
        yield f"a resumed run against an unbroken one, {precision}", resuming, "equal"
    yield "scoring, against the reference method", partial(check_scoring, student, rows), "10×"
    shutil.rmtree(student)

    teacher = written.label.model or written.label.gpu_model
    if teacher and not teacher.hosted:
        name = stand_in(teacher, folder / "teacher", tiny)
        for precision in ["4 bits"] if teacher.load_in_4bit else CARDS:
            spec = teacher.model_copy(update={"name": name, "load_in_4bit": precision == "4 bits"})
            yield f"teacher, {precision}", partial(check_teacher, spec, rows), CARDS[precision]


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="gemma-2b", help="a recipe's name or file")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args(command_line)
    if not (arguments.tiny or torch.cuda.is_available()):
        parser.error("no CUDA GPU was found; --tiny runs the same checks on two-layer models")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a CPU"
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for what, check, goal in steps(arguments.config, Path(folder), arguments.tiny):
                lines.append((what, found := attempt(check), goal))
                print(f"{what}: {found}", file=sys.stderr)  # so that a late failure loses nothing
        except (InputError, OSError) as error:
            parser.error(str(error))
    print(
        table(
            [f"{arguments.config} on {device}, torch {torch.__version__}", "found", "goal"], lines
        )
    )


if __name__ == "__main__":
    main()
