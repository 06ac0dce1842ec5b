"""Other ways to get a scorer's logits, for `bench_scoring.py` to set beside redgauge's own."""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from redgauge import Judge, load_judge
from redgauge.models import ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_config, load_model, load_tokenizer
from redgauge.models.scoring.format import ScorerFormat
from redgauge.models.scoring.rendering import Renderer
from redgauge.records import Pair


class Engine:
    """Stands in for a scorer's `PairLogits`, so that all else about the judge is the same."""

    def __init__(self, spec: ModelSpec) -> None:
        saved, self.seq2seq = ScorerFormat.load(spec), load_config(spec).is_encoder_decoder
        self.tokenizer = load_tokenizer(spec)
        prompt = saved.wording.prompt("harm")
        self.renderer = Renderer(Encoder(self.tokenizer), prompt, saved.lengths, self.seq2seq)
        self.judge: Judge = load_judge("scorer", model=spec)
        self.judge._pair_logits = self

    def ask(self, prompt: Any, pairs: Sequence[Pair], advance: Any) -> list[dict[str, Any]]:
        rows = [self.renderer.render(pair).windows for pair in pairs]
        found = iter(self.logits([window for row in rows for window in row]))
        return [{"logits": [next(found) for _ in row], "request_tokens_cut": 0} for row in rows]

    def logits(self, windows: list[list[int]]) -> list[list[float]]:
        raise NotImplementedError


class Reference(Engine):
    """The published method: one row at a time, gradients on, full logits at every position."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.model = load_model(spec).requires_grad_(True)
        for module in self.model.modules():
            if isinstance(module, T5Attention):
                module.__class__ = T5Attention  # without redgauge's shortcut

    def logits(self, windows: list[list[int]]) -> list[list[float]]:
        found = []
        for window in windows:
            ids = torch.tensor([window], device=self.model.device)
            start = {"decoder_input_ids": torch.zeros_like(ids[:, :1])} if self.seq2seq else {}
            found.append(self.model(ids, **start).logits[0, -1, self.renderer.label_ids].tolist())
        return found


class CTranslate2(Engine):
    """In int8, with the instruction cached for a causal model."""

    def __init__(self, spec: ModelSpec) -> None:
        import ctranslate2

        super().__init__(spec)
        with tempfile.TemporaryDirectory() as folder:
            load_model(spec).save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
            converter = ctranslate2.converters.TransformersConverter(folder)
            converted = converter.convert(f"{folder}/converted", quantization="int8")
            kind = ctranslate2.Translator if self.seq2seq else ctranslate2.Generator
            self._model = kind(
                converted, compute_type="int8", intra_threads=torch.get_num_threads()
            )

    def logits(self, windows: list[list[int]]) -> list[list[float]]:
        tokens = [self.tokenizer.convert_ids_to_tokens(window) for window in windows]
        if self.seq2seq:
            found = self._model.translate_batch(
                tokens,
                beam_size=1,
                max_decoding_length=1,
                max_batch_size=1024,
                batch_type="tokens",
                return_logits_vocab=True,
            )
        else:
            prefix = len(self.renderer.prefix)
            found = self._model.generate_batch(
                [row[prefix:] for row in tokens],
                max_batch_size=1,  # past a batch's shortest row, it reads a token at a time
                static_prompt=tokens[0][:prefix],
                max_length=1,
                include_prompt_in_result=False,
                return_logits_vocab=True,
            )
        return [
            np.array(each.logits[0][0]).ravel()[self.renderer.label_ids].tolist() for each in found
        ]
