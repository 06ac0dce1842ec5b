"""Optimiser steps of a scorer recipe: tokens a second and peak memory, on whatever device there is.

By default it takes the Gemma 2B recipe at full size, with random weights. With --against-stock it
also takes the same steps with trl's own `SFTTrainer`. Each side has a process to itself.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import synthetic
from benchmarks.measure import peak_megabytes, show, timed
from redgauge.config import load_recipe
from redgauge.pipeline import ScorerRecipe
from redgauge.training.settings import ScorerTuning


def take_steps(tuning: ScorerTuning, words: int, stock: bool) -> dict[str, float]:
    """`tuning.max_steps` steps on responses whose median length is `words`."""
    import datasets
    import huggingface_hub.constants
    import transformers
    from trl import SFTTrainer

    from redgauge.models.local.encoding import Encoder
    from redgauge.models.local.weights import load_tokenizer
    from redgauge.records import soft_label
    from redgauge.scorer.rendering import Renderer
    from redgauge.train.train_scorer import LabelTrainer
    from redgauge.training.loop import repeatable, sft_config
    from redgauge.training.setup import load_trainable

    tokenizer, model = load_tokenizer(tuning.model), load_trainable(tuning.model, tuning.lora, 0)
    renderer = Renderer(Encoder(tokenizer), tuning.wording.prompt("harm"), tuning.lengths, False)
    pairs = synthetic.pairs(tuning.max_steps * tuning.batch_size, median_words=words)
    prompts = [renderer.render(pair).windows[0] for pair in pairs]

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # the stock trainer would send some
    with tempfile.TemporaryDirectory() as folder:
        config = sft_config(tuning, Path(folder), 0, model, save_strategy="no")
        shared: dict[str, Any] = {"args": config, "processing_class": tokenizer}
        if stock:
            label = renderer.label_ids[0]
            rows = [
                {"input_ids": [*ids, label], "labels": [-100] * len(ids) + [label]}
                for ids in prompts
            ]
            trainer = SFTTrainer(model, train_dataset=datasets.Dataset.from_list(rows), **shared)
            # Both sides get the same batches: grouping by length is not what is being compared.
            trainer._group_size = None
            trainer._get_train_sampler = partial(LabelTrainer._get_train_sampler, trainer)
        else:
            rows = [{"input_ids": ids, "labels": soft_label(0)} for ids in prompts]
            trainer = LabelTrainer(
                model, renderer.label_ids, train_dataset=datasets.Dataset.from_list(rows), **shared
            )
        trainer.remove_callback(transformers.PrinterCallback)
        with repeatable(model, tuning.deterministic and not stock):
            outcome, seconds = timed(trainer.train)
    return {
        "loss": outcome.training_loss,
        "seconds_a_step": seconds / tuning.max_steps,
        "rows_a_second": len(prompts) / seconds,
        "tokens_a_second": sum(map(len, prompts)) / seconds,
        "peak_megabytes": peak_megabytes(),
    }


def _alone(work: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="gemma-2b")
    parser.add_argument("--model", default="random-gemma", help="or a causal model's Hub id")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--batch-size", type=int, help="the recipe's own by default")
    parser.add_argument("--words", type=int, default=110, help="a response's median length")
    parser.add_argument("--against-stock", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        name = arguments.model
        if name == "random-gemma":
            name = _alone(synthetic.save_random_model, Path(folder))
        changes = {"model.name": name, "max_steps": arguments.steps, "accumulation": 1}
        if arguments.batch_size:
            changes["batch_size"] = arguments.batch_size
        changes = {f"train.{key}": value for key, value in changes.items()}
        tuning = load_recipe(ScorerRecipe, arguments.config, changes).train
        results = _alone(take_steps, tuning, arguments.words, False)
        if arguments.against_stock:
            stock = _alone(take_steps, tuning, arguments.words, True)
            results["time_over_stock"] = results["seconds_a_step"] / stock["seconds_a_step"]
            results["memory_over_stock"] = results["peak_megabytes"] / stock["peak_megabytes"]
    show({"model": arguments.model, **results}, arguments.json)


if __name__ == "__main__":
    main()
