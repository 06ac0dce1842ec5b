"""Loading weights and tokenizers: safetensors only, and no remote code unless the spec asks."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from huggingface_hub import ResolvedRevision
from huggingface_hub.errors import GatedRepoError

from redgauge.errors import InputError
from redgauge.hub.access import gated_advice
from redgauge.models.hub import download_weights, hub_file
from redgauge.models.local.devices import device, halved
from redgauge.models.spec import ModelSpec, built_in, is_offline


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
def _loading(spec: ModelSpec) -> Iterator[dict[str, Any]]:
    """Yields the options that pin a load to its commit, and turns its failures into one line."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # flan-t5's config claims tied embeddings that its weights don't have; peft says so on merging.
    warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
    options: dict[str, Any] = {"trust_remote_code": spec.trust_remote_code}
    if spec.commit:
        options["revision"] = ResolvedRevision(spec.commit, spec.revision, spec.name)
        options["local_files_only"] = is_offline()
    try:
        yield options
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, GatedRepoError) or "gated" in str(error):
            raise InputError(gated_advice(spec.name)) from None
        if spec.commit and hub_file(spec, "config.json") is None:
            download_weights(spec)  # with no Hub in reach, this says what to fetch
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {spec.name}: {cause}") from None
    except RuntimeError as error:
        halved(1, error, spec)


def _located(spec: ModelSpec) -> ModelSpec:
    """A built-in model's name stands for its cached folder."""
    models = built_in(spec.name)
    return spec.model_copy(update={"name": str(models.folder(spec.name))}) if models else spec


def base_of(spec: ModelSpec) -> ModelSpec | None:
    """The base model's spec if `spec` names an adapter, else None."""
    if (path := hub_file(_located(spec), "adapter_config.json")) is None:
        return None
    with _loading(spec):
        match json.loads(path.read_bytes()):
            case {"base_model_name_or_path": str(name)} as adapter:
                return spec.model_copy(update={"name": name, "revision": adapter.get("revision")})
        raise ValueError("its adapter_config.json names no base model")


def load_config(spec: ModelSpec) -> Any:
    """The architecture's config. It is small, so this is also the quick check for access."""
    if base := base_of(spec := _located(spec)):
        return load_config(base)
    with _loading(spec) as options:
        return transformers.AutoConfig.from_pretrained(spec.name, **options)


def load_tokenizer(spec: ModelSpec) -> Any:
    base = base_of(spec := _located(spec))
    own = base and hub_file(spec, "tokenizer_config.json")
    if base and not own:
        return load_tokenizer(base)
    with _loading(spec) as options:
        # An adapter has no config.json, which offline only its folder can show.
        source = own.parent if own and options.get("local_files_only") else spec.name
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(spec: ModelSpec, auto_class: Any = None, *, layers: int | None = None) -> Any:
    """A frozen model in eval mode; a causal or seq2seq language model unless `auto_class` is given.

    With `layers`, only that many of the lowest layers are read from disk.
    """
    if base := base_of(spec := _located(spec)):
        return _load_adapter(spec, base, auto_class, layers).eval().requires_grad_(False)

    config, where = load_config(spec), device()
    # On an H100 or B200 torch prefers cuDNN's attention, which makes a new plan for each shape of
    # input. Nearly every batch here has a new shape, and the other fused kernels need no plan.
    torch.backends.cuda.enable_cudnn_sdp(False)
    dtype = choose_dtype(spec, config.model_type, where)
    options = {"dtype": dtype, "device_map": {"": where}, "use_safetensors": True}
    if layers:
        options["config"] = _with_layers(config, layers, spec.title)
    if spec.load_in_4bit:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # the fused kernel skips Gemma 2's soft-capping
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    auto_class = auto_class or (seq2seq if config.is_encoder_decoder else causal)
    download_weights(spec)
    with _loading(spec) as pinned:
        if pinned.get("local_files_only"):  # its search for an adapter has options of its own
            options["adapter_kwargs"] = {"local_files_only": True}
        model = auto_class.from_pretrained(spec.name, **options, **pinned)
    _keep_4bit_layout(model)
    return model.eval().requires_grad_(False)


def _load_adapter(spec: ModelSpec, base: ModelSpec, auto_class: Any, layers: int | None) -> Any:
    """It is merged into its base, except where that would change it: 4-bit weights would round
    it, and an output head that is tied to the embeddings would alter those too."""
    from peft import PeftModel  # it takes seconds, and brings bitsandbytes with it

    if (weights := hub_file(spec, "adapter_model.safetensors")) is None:
        raise InputError(
            f"cannot load the model {spec.name}: it has no adapter_model.safetensors, "
            "and pickled weights are not read"
        )
    model = load_model(base, auto_class, layers=layers)
    with _loading(spec):
        model = PeftModel.from_pretrained(model, weights.parent)
    is_tied = getattr(model.config, "tie_word_embeddings", False)
    shares_weights = is_tied and hasattr(model.get_output_embeddings(), "lora_A")
    return model if spec.load_in_4bit or shares_weights else model.merge_and_unload()


def _with_layers(config: Any, layers: int, name: str) -> Any:
    text = config.get_text_config()
    if layers > text.num_hidden_layers:
        raise InputError(f"cannot keep {layers} layers of {name}: it has {text.num_hidden_layers}")
    text.num_hidden_layers = layers
    if kinds := getattr(text, "layer_types", None):
        text.layer_types = kinds[:layers]
    return config


def _keep_4bit_layout(model: torch.nn.Module) -> None:
    """On a CPU with AVX-512 bfloat16, bitsandbytes repacks a layer at its first pass in eval mode.

    No gradient flows through a repacked layer, so training would go wrong after one validation.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            setattr(module, "support_avx512bf16_for_cpu", False)  # noqa: B010 (mypy expects a tensor)
