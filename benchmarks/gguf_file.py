"""Write a Llama or Granite model as a GGUF file, since packaged llama.cpp has no converter."""

import argparse
import json
from pathlib import Path

import gguf
import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open

_SPLITTERS = {"llama": "smollm", "granite": "refact"}  # llama.cpp's names for their tokenizers


def write_gguf(model: str, path: Path) -> Path:
    """In float16. `llama-quantize` makes the smaller kinds from it."""
    patterns = ["*.json", "*.safetensors"]
    folder = Path(
        model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns)
    )
    config = json.loads((folder / "config.json").read_bytes())
    kind, layers = config["model_type"], config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, kind, use_temp_file=True)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    if kind == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], layers)
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (it is not a dict)
                weight = tensors.get_tensor(name)
                if count := heads.get(name.split(".")[-2]):
                    # llama.cpp rotates neighbouring channels, and transformers a head's two halves.
                    weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
                weight = weight.to(torch.float16 if weight.dim() > 1 else torch.float32)
                writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["id"]: token["content"] for token in saved["added_tokens"]}
    tokens = {id_: token for token, id_ in saved["model"]["vocab"].items()} | added
    ids, kinds = range(config["vocab_size"]), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_SPLITTERS[config["model_type"]])
    writer.add_token_list([tokens.get(id_, f"[PAD{id_}]") for id_ in ids])
    writer.add_token_types([kinds.CONTROL if id_ in added else kinds.NORMAL for id_ in ids])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("path", type=Path)
    write_gguf(**vars(parser.parse_args()))
