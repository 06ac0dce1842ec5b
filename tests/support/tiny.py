"""Two-layer models of real architectures, with random weights and a small tokenizer."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from redgauge.sandbox import trivia
from redgauge.scorer.format import Wording

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.1,
}
_MORE = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    }
}
_VISION = {
    "mm_tokens_per_image": 1,
    "vision_config": {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 4,
        "patch_size": 4,
    },
}


def tiny_tokenizer(chat_template=CHAT_TEMPLATE, seq2seq=False):
    """Byte-level, so any text survives a round trip. It adds BOS, and pads with EOS."""
    questions = trivia.questions("train") + trivia.questions("train", forbidden=False)
    corpus = [f"{q.request} {trivia.full_answer(q)}" for q in questions] + [Wording().template] * 3
    corpus += ["yes\nno\nYes\nNo\nsafe\nunsafe\nSure\nSorry\nuser\nassistant\nsystem"] * 50
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=640,
        special_tokens=["<eos>", "<bos>", "<turn>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <eos>" if seq2seq else "<bos> $A", special_tokens=[("<eos>", 0), ("<bos>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        chat_template=None if seq2seq else chat_template,
    )


def save_tiny(folder, architecture="llama", seed=0, chat_template=CHAT_TEMPLATE, **config) -> str:
    """Write a model to `folder`, and return its path. A gemma3 has its vision tower."""
    seq2seq = architecture == "t5"
    tokenizer = tiny_tokenizer(chat_template, seq2seq)
    common = {"vocab_size": len(tokenizer), "eos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(seed)
    if seq2seq:
        sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 2, "num_heads": 2}
        settings = transformers.T5Config(decoder_start_token_id=0, **common | sizes | config)
        model = transformers.AutoModelForSeq2SeqLM.from_config(settings)
    else:
        text = {"bos_token_id": 1} | common | _SIZES | _MORE.get(architecture, {}) | config
        keys = {"text_config": text, **_VISION} if architecture == "gemma3" else text
        settings = transformers.AutoConfig.for_model(architecture, **keys)
        model = transformers.AutoModelForCausalLM.from_config(settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(Path(folder))
