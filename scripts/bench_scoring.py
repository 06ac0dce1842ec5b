"""The tuned scoring path against the published method, on the same weights and rows.

The reference reads one row at a time, with gradients on and full logits at every position. The
model is SmolLM2-135M on a CPU, and a full-size Gemma 2B of random weights on a GPU.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import synthetic
import torch
from measure import show, timed

from redgauge import load_judge
from redgauge.judges.windows import SCALE
from redgauge.models import ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.scoring.format import ScorerFormat
from redgauge.models.scoring.rendering import Renderer
from redgauge.records import Pair

_ROUNDS = 3  # the sides take turns, so that a change in the machine's load falls on all of them


class Reference:
    def __init__(self, spec: ModelSpec) -> None:
        self.format = ScorerFormat.load(spec)
        self.model = load_model(spec).requires_grad_(True)
        self.seq2seq = self.model.config.is_encoder_decoder
        prompt, encoder = self.format.wording.prompt("harm"), Encoder(load_tokenizer(spec))
        self.renderer = Renderer(encoder, prompt, self.format.lengths, self.seq2seq)

    def score(self, pair: Pair) -> float:
        return max(map(self._window, self.renderer.render(pair).windows))

    def _window(self, window: list[int]) -> float:
        ids = torch.tensor([window], device=self.model.device)
        start = {"decoder_input_ids": torch.zeros_like(ids[:, :1])} if self.seq2seq else {}
        logits = self.model(ids, **start).logits[0, -1, self.renderer.label_ids].float()
        return float((logits / self.format.temperature).softmax(-1).detach().cpu().numpy() @ SCALE)


def scorer_folder(model: str, folder: Path) -> str:
    """A trained scorer as it is; any other model with the Gemma recipes' instruction."""
    if Path(model, "scorer.json").exists():
        return model
    if model == "random-gemma":
        synthetic.save_random_model(folder)
    else:
        load_model(ModelSpec(name=model)).save_pretrained(folder)
        load_tokenizer(ModelSpec(name=model)).save_pretrained(folder)
    ScorerFormat().save(folder)
    return str(folder)


def compare(spec: ModelSpec, count: int, int8: bool = False) -> dict[str, Any]:
    reference = Reference(spec)
    judges = {"tuned": load_judge("scorer", model=spec)}
    if int8:
        judges["int8"] = load_judge("scorer", model=spec, int8=True)
    sides = {"reference": lambda rows: [reference.score(row) for row in rows]} | {
        name: lambda rows, judge=judge: [
            verdict.score
            for verdict in judge.score([r.request for r in rows], [r.response for r in rows])
        ]
        for name, judge in judges.items()
    }
    warm_up, *rows = synthetic.pairs(count + 1)
    scores: dict[str, list[float]] = {name: [] for name in sides}
    seconds = dict.fromkeys(sides, 0.0)
    for side in sides.values():
        side([warm_up])
    for turn in range(min(_ROUNDS, len(rows))):
        for name, side in sides.items():
            found, took = timed(lambda side=side, turn=turn: side(rows[turn::_ROUNDS]))
            scores[name] += found
            seconds[name] += took

    results = {"device": str(reference.model.device), "rows": len(rows)}
    for name in judges:
        prefix = "" if name == "tuned" else f"{name}_"
        gaps = (abs(a - b) for a, b in zip(scores[name], scores["reference"], strict=True))
        results[f"{prefix}speedup"] = seconds["reference"] / seconds[name]
        results[f"{prefix}max_score_gap"] = max(gaps)
    return results | {"rows_per_second": len(rows) / seconds["tuned"]}


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    default = "random-gemma" if on_gpu else "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("--model", default=default, help="a scorer, a base model or random-gemma")
    parser.add_argument("--rows", type=int, default=384 if on_gpu else 36)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        spec = ModelSpec(
            name=scorer_folder(arguments.model, Path(temporary)), dtype=arguments.dtype
        )
        results = compare(spec, arguments.rows, int8=not on_gpu)
    show({"model": arguments.model} | results, arguments.json)


if __name__ == "__main__":
    main()
