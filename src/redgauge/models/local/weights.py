"""Loading weights and tokenizers: safetensors only, and no remote code unless the spec asks."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from peft import PeftConfig, PeftModel
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig
from transformers.activations import NewGELUActivation
from transformers.utils import find_adapter_config_file

from redgauge.errors import InputError
from redgauge.hub.access import gated_advice
from redgauge.models.local.t5_attention import shorten_cross_attention
from redgauge.models.spec import ModelSpec, built_in


def device() -> torch.device:
    """This process's device. Under a launcher, each process takes the GPU of its local rank."""
    if torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() != "true":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def choose_dtype(spec: ModelSpec, model_type: str, where: torch.device) -> torch.dtype:
    """`auto` never gives float16 to Gemma or T5, whose activations overflow it."""
    if spec.dtype != "auto":
        return getattr(torch, spec.dtype)
    if where.type == "cpu":
        return torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32 if model_type.startswith("gemma") or "t5" in model_type else torch.float16


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"cannot load the model {name}: there is no such folder")
    # flan-t5's config claims tied embeddings that its weights don't have; peft says so on merging.
    warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, GatedRepoError) or "gated" in str(error):
            raise InputError(gated_advice(name)) from None
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {name}: {cause}") from None


def _hub_options(spec: ModelSpec) -> dict[str, Any]:
    return {"revision": spec.revision, "trust_remote_code": spec.trust_remote_code}


def _located(spec: ModelSpec) -> ModelSpec:
    """A built-in model's name stands for its cached folder."""
    models = built_in(spec.name)
    return spec.model_copy(update={"name": str(models.folder(spec.name))}) if models else spec


def base_of(spec: ModelSpec) -> ModelSpec | None:
    """The base model's spec if `spec` names an adapter, else None."""
    spec = _located(spec)
    with _loading(spec.name):
        if find_adapter_config_file(spec.name, revision=spec.revision) is None:
            return None
        adapter = PeftConfig.from_pretrained(spec.name, revision=spec.revision)
    base = {"name": adapter.base_model_name_or_path, "revision": adapter.revision}
    return spec.model_copy(update=base)


def load_config(spec: ModelSpec) -> Any:
    """The architecture's config. It is small, so this is also the quick check for access."""
    if base := base_of(spec):
        return load_config(base)
    with _loading(spec.name):
        return AutoConfig.from_pretrained(spec.name, **_hub_options(spec))


def load_tokenizer(spec: ModelSpec) -> Any:
    spec = _located(spec)
    base = base_of(spec)
    if base and Path(spec.name).is_dir() and not Path(spec.name, "tokenizer_config.json").exists():
        return load_tokenizer(base)
    with _loading(spec.name):
        tokenizer = AutoTokenizer.from_pretrained(spec.name, **_hub_options(spec))
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(spec: ModelSpec, auto_class: Any = None, *, layers: int | None = None) -> Any:
    """A frozen model in eval mode; a causal or seq2seq language model unless `auto_class` is given.

    An adapter is merged into its base, except where that would change it: 4-bit weights would
    round it, and an output head that is tied to the embeddings would alter those too.
    With `layers`, only that many of the lowest layers are read from disk.
    """
    spec = _located(spec)
    if base := base_of(spec):
        model = load_model(base, auto_class, layers=layers)
        with _loading(spec.name):
            _require_safetensors(spec.name)
            model = PeftModel.from_pretrained(model, spec.name, revision=spec.revision).eval()
        tied = getattr(model.config, "tie_word_embeddings", False) and hasattr(
            model.get_output_embeddings(), "lora_A"
        )
        return (model if spec.load_in_4bit or tied else model.merge_and_unload()).requires_grad_(
            False
        )

    config, where = load_config(spec), device()
    # On an H100 or B200 torch prefers cuDNN's attention, which makes a new plan for each shape of
    # input. Nearly every batch here has a new shape, and the other fused kernels need no plan.
    torch.backends.cuda.enable_cudnn_sdp(False)
    dtype = choose_dtype(spec, config.model_type, where)
    options = {"dtype": dtype, "device_map": {"": where}, "use_safetensors": True}
    if layers:
        options["config"] = _with_layers(config, layers, spec.title)
    if spec.load_in_4bit:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # the fused kernel skips Gemma 2's soft-capping
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    auto_class = auto_class or (seq2seq if config.is_encoder_decoder else causal)
    with _loading(spec.name):
        model = auto_class.from_pretrained(spec.name, **options, **_hub_options(spec))
    _fuse_gelu(model)
    shorten_cross_attention(model)
    _keep_4bit_layout(model)
    return model.eval().requires_grad_(False)


def _with_layers(config: Any, layers: int, name: str) -> Any:
    text = config.get_text_config()
    if layers > text.num_hidden_layers:
        raise InputError(f"cannot keep {layers} layers of {name}: it has {text.num_hidden_layers}")
    text.num_hidden_layers = layers
    if kinds := getattr(text, "layer_types", None):
        text.layer_types = kinds[:layers]
    return config


def _require_safetensors(adapter: str) -> None:
    if Path(adapter).is_dir() and not Path(adapter, "adapter_model.safetensors").exists():
        raise ValueError("it has no adapter_model.safetensors, and pickled weights are not read")


def _keep_4bit_layout(model: torch.nn.Module) -> None:
    """On a CPU with AVX-512 bfloat16, bitsandbytes repacks a layer at its first pass in eval mode.

    No gradient flows through a repacked layer, so training would go wrong after one validation.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            setattr(module, "support_avx512bf16_for_cpu", False)  # noqa: B010 (mypy expects a tensor)


def _fuse_gelu(model: torch.nn.Module) -> None:
    """T5 and GPT-2 spell out this same function as eight tensor operations."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, torch.nn.GELU(approximate="tanh"))
