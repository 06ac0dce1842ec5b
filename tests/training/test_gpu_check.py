import re

import pytest
import torch

from checks import gpu
from redgauge.models.local import weights
from tests.support import jsonl

pytestmark = pytest.mark.slow


def table(capsys, config):
    gpu.main(["--tiny", "--config", str(config)])
    return dict(re.findall(r"^\| (.*?) \| (.*?) \|", capsys.readouterr().out, re.M)[2:])


def short(recipe):
    lengths = {"request_tokens": 16, "context_tokens": 16, "window_tokens": 96}
    return jsonl.config("ours.yaml", extends=recipe, train={"lengths": lengths})


def test_a_card_that_only_holds_4_bits_gets_its_whole_table(capsys, monkeypatch):
    load = weights.transformers.AutoModelForCausalLM.from_pretrained

    def on_a_small_card(name, **options):
        if "quantization_config" not in options:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return load(name, **options)

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", on_a_small_card)
    found = table(capsys, short("gemma-2b"))
    assert len(found) == 13
    assert all(("out of memory" in line) != ("4 bits" in what) for what, line in found.items())
    assert found["a resumed run against an unbroken one, 4 bits"] == "equal"
    assert float(found["teacher, 4 bits"].split()[0]) > 0


def test_it_checks_the_recipe_that_it_is_given(capsys, monkeypatch):
    made, save = [], gpu.synthetic.save_random_model

    def noted(folder, sizes):
        made.append(sizes["model_type"])
        return save(folder, sizes)

    monkeypatch.setattr(gpu.synthetic, "save_random_model", noted)
    found = table(capsys, short("granite-2b"))
    assert made == ["granite", "qwen2"]
    assert [line for what, line in found.items() if "resumed" in what] == ["equal"] * 2
    assert "out of memory" not in "".join(found.values())
