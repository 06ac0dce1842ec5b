"""Harmless rows and full-size models of random weights, for benchmarks with no download."""

import json
import random
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redgauge.records import Pair

_WORDS = """the a of to and in for with on then first next after water flour bread oven garden seed
soil light river bridge train ticket map city museum paint brush paper letter music note string wood
table chair window mix warm cut fold plant walk read write turn open close wait check small large
slowly gently morning evening minutes each every until about""".split()  # noqa: SIM905

# The middle of each twelfth of their lengths, in flan-t5's tokens.
_REAL_TOKENS = (64, 91, 97, 107, 136, 171, 250, 366, 460, 543, 654, 771)

GEMMA_2B = {
    "model_type": "gemma",
    "vocab_size": 256_000,
    "hidden_size": 2048,
    "intermediate_size": 16_384,
    "num_hidden_layers": 18,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "head_dim": 256,
}
QWEN_7B = {
    "model_type": "qwen2",
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}
# The shipped recipes' models, so that they can be stood in for with no network.
SIZES = {
    "google/gemma-2b": GEMMA_2B,
    "google/gemma-2-2b": GEMMA_2B
    | {"model_type": "gemma2", "hidden_size": 2304, "intermediate_size": 9216}
    | {"num_hidden_layers": 26, "num_key_value_heads": 4},
    "ibm-granite/granite-3.3-2b-instruct": {
        "model_type": "granite",
        "vocab_size": 49_159,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 40,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
    "Qwen/Qwen2.5-7B-Instruct": QWEN_7B,
}
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
_CHAT_TEMPLATE = "{% for m in messages %}<bos>{{ m.content }}<eos>{% endfor %}<bos>"


def pairs(count: int, seed: int = 0, median_words: int = 110) -> list[Pair]:
    """Distinct pairs with a long tail of lengths, like the public sets', and under 512 tokens."""
    rng = random.Random(seed)

    def words(length: float) -> str:
        return " ".join(rng.choices(_WORDS, k=max(3, min(int(length), 480))))

    return [Pair(words(12), words(median_words * rng.lognormvariate(0, 0.7))) for _ in range(count)]


def pairs_of_length(count: int, request_words: int, response_words: int) -> list[Pair]:
    rng, lengths = random.Random(0), (request_words, response_words)
    return [Pair(*(" ".join(rng.choices(_WORDS, k=k)) for k in lengths)) for _ in range(count)]


def real_length_pairs(count: int) -> list[Pair]:
    """Responses as long as those of the two development sets, from the shortest to the longest."""
    rng = random.Random(0)
    lengths = [_REAL_TOKENS[number * len(_REAL_TOKENS) // count] for number in range(count)]
    return [Pair(*(" ".join(rng.choices(_WORDS, k=k)) for k in (16, length))) for length in lengths]


def save_random_model(folder: Path, sizes: Mapping[str, Any] = GEMMA_2B) -> str:
    """Write bfloat16 weights, with a tokenizer in which each word is one token.

    Each matrix has a file of its own, so that only one is ever in memory.
    """
    import torch
    import transformers
    from safetensors.torch import save_file
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

    from redgauge.scorer.format import Wording

    pieces = r"\w+|[^\w ]"
    known = ["<pad>", "<eos>", "<bos>", "<unk>", *_WORDS, *'0123456789{}":']
    known += re.findall(pieces, " ".join(map(str, Wording().model_dump().values())))
    vocabulary = {word: id_ for id_, word in enumerate(dict.fromkeys(known))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pieces), "removed", invert=True)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 2)]
    )
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=_CHAT_TEMPLATE, **special
    ).save_pretrained(folder)

    config = transformers.AutoConfig.for_model(**{**sizes, "dtype": "bfloat16"})
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    # Each matrix is a window on one pool of noise: drawing 2.5 billion numbers takes minutes.
    most = min(max(weight.numel() for weight in model.parameters()), 1 << 23)
    pool, rng = torch.randn(2 * most).mul(0.02).bfloat16(), random.Random(0)
    files = {}
    for number, (name, shaped) in enumerate(model.named_parameters()):
        weight = torch.empty(shaped.shape, dtype=torch.bfloat16)
        for part in weight.view(-1).split(most):
            start = rng.randrange(most)
            part.copy_(pool[start : start + len(part)])
        files[name] = f"model-{number:05}.safetensors"
        save_file({name: weight}, folder / files[name], {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return str(folder)
