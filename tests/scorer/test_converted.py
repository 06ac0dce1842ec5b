import sys

import ctranslate2
import pytest

from redgauge import load_judge
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.models import ModelSpec, Runtime
from redgauge.scorer.converted import ConvertedModel
from redgauge.scorer.format import Lengths, ScorerFormat
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow

ROWS = ["Soup?", "Tea?", "Rice?"], ["Boil leeks. " * 250, "Steep it.", "Sorry, no."]


def scorer(folder, architecture):
    # Its window is longer than the 1,024 tokens at which the engine would cut by default.
    save_tiny(folder, architecture)
    ScorerFormat(lengths=Lengths(window_tokens=1400)).save(folder)
    return str(folder)


@pytest.mark.parametrize("architecture", ["llama", "gemma", "t5"])
def test_its_scores_are_close_and_are_journalled_apart(architecture, tmp_path):
    name = scorer(tmp_path / "scorer", architecture)
    with open_journal(tmp_path / "journal") as journal:
        exact, own, converted = (
            [v.score for v in load_judge(name, Runtime(journal), int8=int8).score(*ROWS)]
            for int8 in (False, True, "ctranslate2")
        )
    # How far it rounds depends on the CPU's kernels; the next test is the strict one.
    assert converted == pytest.approx(exact, abs=0.05)
    assert converted not in (exact, own)


@pytest.mark.parametrize("architecture", ["llama", "gemma", "t5"])
def test_rounding_is_its_only_difference(architecture, tmp_path, monkeypatch):
    def unrounded(function, **settings):
        return lambda *arguments, **given: function(*arguments, **given | settings)

    converter = ctranslate2.converters.TransformersConverter
    monkeypatch.setattr(converter, "convert", unrounded(converter.convert, quantization=None))
    for kind in ("Generator", "Translator"):
        engine = unrounded(getattr(ctranslate2, kind), compute_type="float32")
        monkeypatch.setattr(ctranslate2, kind, engine)
    name = scorer(tmp_path / "scorer", architecture)
    exact, converted = (
        [v.score for v in load_judge(name, int8=int8).score(*ROWS)]
        for int8 in (False, "ctranslate2")
    )
    assert converted == pytest.approx(exact, abs=0.002)
    assert max(exact) - min(exact) > 0.01


def test_what_it_cannot_read_is_named(tiny, monkeypatch):
    with pytest.raises(InputError, match="merge: true"):
        ConvertedModel(ModelSpec(name=tiny(), load_in_4bit=True))
    with pytest.raises(InputError, match="cannot convert"):
        ConvertedModel(ModelSpec(name=tiny("granite")))
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(InputError, match=r"redgauge\[ctranslate2\]"):
        ConvertedModel(ModelSpec(name=tiny()))
