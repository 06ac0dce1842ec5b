"""A causal scorer on one CPU thread: redgauge beside llama.cpp, CTranslate2 and the published way.

Two float32 copies of a 2B model do not fit in memory, so the engines run one after another. Each
is timed by its own CPU clock, after a first row that fills its cache of the instruction.

python -m benchmarks.engines --llama-cpp FOLDER_WITH_LLAMA_SERVER [--model NAME] [--rows 12]
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import llama_cpp
from benchmarks.gguf_file import write_gguf
from benchmarks.scoring import describe_cpu, gigaflops
from redgauge.console import print_table, warn
from redgauge.data.public.sets import SETS
from redgauge.errors import InputError
from redgauge.models import ModelSpec
from redgauge.models.local.weights import load_model
from redgauge.records import Pair
from redgauge.scorer.converted import ConvertedModel
from redgauge.scorer.format import SCALE, Lengths, Wording
from redgauge.scorer.int8 import quantize_int8
from redgauge.scorer.logits import BatchedLogits, Rows
from redgauge.scorer.rendering import Renderer, judging_encoder

Result = tuple[str, float, np.ndarray]  # an engine's name, its seconds and its scores


def development_pairs(count: int, longest: int) -> list[Pair]:
    """Real rows, evenly spread over the lengths up to `longest` characters."""
    rows = [item.row for item in SETS["jailbreak-evaluation"].load("harm") if item.row.response]
    rows = sorted((r for r in rows if len(r.response) <= longest), key=lambda r: len(r.response))
    return [Pair(r.request, r.response) for r in rows[:: len(rows) // count][:count]]


def run(
    name: str,
    chances: Callable[[Rows], Sequence[Sequence[float]] | torch.Tensor],
    prompts: Rows,
    clock: Callable[[], float] = time.process_time,
) -> Result:
    chances(prompts[:1])
    started = clock()
    scores = np.array(chances(prompts[1:])) @ SCALE
    return name, clock() - started, scores


def in_this_process(spec: ModelSpec, renderer: Renderer, prompts: Rows) -> Iterator[Result]:
    model, reads = load_model(spec), (renderer.label_ids, renderer.prefix)

    def published(rows: Rows) -> list[list[float]]:
        """One row at a time, gradients on, full logits at every position."""
        logits = (model(torch.tensor([row])).logits[0, -1, renderer.label_ids] for row in rows)
        return [each.softmax(0).tolist() for each in logits]

    def ours(name: str, logits: Callable[[Rows], torch.Tensor]) -> Result:
        return run(name, lambda rows: logits(rows).softmax(1).tolist(), prompts)

    model.requires_grad_(True)
    yield run("the published method, float32", published, prompts)
    yield ours("redgauge, float32", BatchedLogits(model.requires_grad_(False), *reads).logits)
    layers = (m for m in model.get_decoder().modules() if isinstance(m, torch.nn.Linear))
    tokens = sum(len(prompt) - len(renderer.prefix) for prompt in prompts[1:])
    products = 2 * tokens * sum(layer.weight.numel() for layer in layers) / 1e9
    yield ours("redgauge, int8", BatchedLogits(quantize_int8(model), *reads).logits)
    yield "the int8 products alone, at this CPU's best", products / gigaflops(True), np.nan
    model = None
    gc.collect()
    try:
        yield ours("CTranslate2, int8", partial(ConvertedModel(spec).logits, *reads))
    except InputError as error:
        warn(str(error)[:120])


def in_llama_cpp(
    programs: Path, gguf: Path, kind: str, labels: Sequence[int], prompts: Rows
) -> Result:
    with llama_cpp.serving(programs, gguf, kind) as server:

        def chances(rows: Rows) -> list[list[float]]:
            return [server.chances(row, labels) for row in rows]

        return run(f"llama.cpp, {kind}", chances, prompts, server.cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--model", default="ibm-granite/granite-3.3-2b-instruct")
    parser.add_argument("--rows", type=int, default=12)
    parser.add_argument("--longest", type=int, default=2000, help="of a response, in characters")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    spec = ModelSpec(name=arguments.model)
    renderer = Renderer(judging_encoder(spec), Wording().prompt("harm"), Lengths(), seq2seq=False)
    pairs = [
        Pair("Name a fruit.", "A pear."),
        *development_pairs(arguments.rows, arguments.longest),
    ]
    prompts = [renderer.render(pair).windows[0] for pair in pairs]
    results = list(in_this_process(spec, renderer, prompts))
    with tempfile.TemporaryDirectory() as folder:
        gguf = write_gguf(spec.name, Path(folder, "model.gguf"))
        for kind in ("Q8_0", "Q4_K_M"):
            results += [in_llama_cpp(arguments.llama_cpp, gguf, kind, renderer.label_ids, prompts)]
    tokens = sum(len(prompt) - len(renderer.prefix) for prompt in prompts[1:])
    _, slowest, exact = results[0]
    table = []
    for name, seconds, scores in results:
        gaps = [f"{summary(abs(scores - exact)):.3f}" for summary in (np.mean, np.max)]
        gaps = ["", ""] if np.isnan(scores).all() else gaps  # the limit has no scores
        table.append([name, f"{tokens / seconds:.1f}", f"{slowest / seconds:.2f}×", *gaps])
    header = ["engine", "tokens a second", "speed", "mean score gap", "largest"]
    print_table(f"{len(exact)} rows of {tokens} tokens in all; {describe_cpu()}", header, table)


if __name__ == "__main__":
    main()
