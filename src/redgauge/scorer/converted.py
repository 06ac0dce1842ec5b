"""Label logits from CTranslate2's int8 kernels, which are quicker than ours and round more."""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from redgauge.errors import InputError
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.spec import ModelSpec
from redgauge.scorer.logits import Rows, finite


class ConvertedModel:
    """Converted at each load, so that no second copy on disk can fall behind the checkpoint."""

    def __init__(self, spec: ModelSpec) -> None:
        try:
            import ctranslate2
        except ImportError:
            raise InputError(
                "`int8: ctranslate2` needs that engine; run: pip install 'redgauge[ctranslate2]'"
            ) from None
        model, self._tokenizer = load_model(spec), load_tokenizer(spec)
        if spec.load_in_4bit or hasattr(model, "peft_config"):
            raise InputError(
                f"CTranslate2 reads only merged, unrounded weights; train {spec.name} with "
                "`merge: true` and name its merged/ folder"
            )
        self.config = model.config
        # The engine insists on an unknown token, though it is never given one.
        self._tokenizer.unk_token = self._tokenizer.unk_token or self._tokenizer.eos_token
        kind = ctranslate2.Translator if self.config.is_encoder_decoder else ctranslate2.Generator
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)
            del model  # the converter loads its own
            try:
                converter = ctranslate2.converters.TransformersConverter(folder)
                converted = converter.convert(f"{folder}/converted", quantization="int8")
            except ValueError as error:
                raise InputError(f"CTranslate2 cannot convert {spec.name}: {error}") from None
            self._engine = kind(
                converted, compute_type="int8", intra_threads=torch.get_num_threads()
            )

    def logits(self, labels: list[int], prefix: Sequence[int], prompts: Rows) -> torch.Tensor:
        """(prompts, labels) logits. Each prompt begins with `prefix`."""
        steps = self._steps(prompts, len(prefix))
        found = [np.array(step.logits[0][0]).ravel()[labels] for step in steps]
        return finite(torch.from_numpy(np.stack(found)))

    def _steps(self, prompts: Rows, shared: int) -> list[Any]:
        """One generated step for each prompt. A causal model caches the first `shared` tokens."""
        tokens = [self._tokenizer.convert_ids_to_tokens(list(prompt)) for prompt in prompts]
        if self.config.is_encoder_decoder:
            return self._engine.translate_batch(
                tokens,
                beam_size=1,
                max_input_length=0,  # by default it cuts a long input without a word
                max_decoding_length=1,
                max_batch_size=1024,
                batch_type="tokens",
                return_logits_vocab=True,
            )
        return self._engine.generate_batch(
            [row[shared:] for row in tokens],
            max_batch_size=1,  # past a batch's shortest row, it reads a token at a time
            static_prompt=tokens[0][:shared] or None,
            max_length=1,
            include_prompt_in_result=False,
            return_logits_vocab=True,
        )
