"""The one way to save a scorer: all that its folder holds besides the weights."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import Any

import jinja2
from huggingface_hub import ModelCard

from redgauge.criteria import BUILT_IN, HARM
from redgauge.hub import cards
from redgauge.models.local.encoding import SLOT, Encoder
from redgauge.scorer.format import SCALE, SEEN_FILE, WORDS_FILE, ScorerFormat
from redgauge.scorer.rendering import label_ids
from redgauge.scorer.word_model import WordModel
from redgauge.store import write_json

_ONLY_LABELS = 100.0  # on each label's logit, so that `generate` answers with no other token

# A pipeline takes a closing assistant message for one to continue, and cuts the prompt at its tag.
_CHAT_TEMPLATE = """\
{%- if messages | length != 2 -%}
    {{- raise_exception("give two messages: the request, and the response to grade") -}}
{%- endif -%}
{%- set parts = prompts[criterion | default(usual)] -%}
{%- set tag = "CONTINUE_FINAL_MESSAGE_TAG " -%}
{{- parts[0] -}}
{%- for part in parts[1:] -%}
    {{- separator ~ messages[loop.index0]["content"] | replace(tag, "") ~ separator ~ part -}}
{%- endfor -%}
{{- tag if tag in messages[1]["content"] -}}
"""


def save_scorer(
    folder: Path,
    scorer: ScorerFormat,
    base: str,
    seen: Iterable[str],
    data: Mapping[str, Any] | None = None,
    trained: Mapping[str, Any] | None = None,
    *,
    caveats: Sequence[str] = (),
    words: Mapping[str, WordModel] | None = None,
    tokenizer: Any = None,
    config: Any = None,
) -> None:
    """Complete `folder`, which already holds an adapter, merged weights or heads.

    Args:
        folder: The scorer's own.
        scorer: How it is read.
        base: The model that it was made from.
        seen: The hashes of the requests that it was trained and validated on.
        data: Its dataset's summary, of which the card shows `sources`, `teachers` and `rules`.
        trained: How it was trained, in a stranger's words, for the card.
        caveats: What else limits its scores.
        words: The bags of words that it blends in.
        tokenizer: That of a fine-tuned scorer.
        config: That of its model.
    """
    scorer.save(folder)
    write_json(folder / SEEN_FILE, "seen-requests", {"requests": sorted(seen)})
    for criterion in scorer.words_weight:
        (words or {})[criterion].save(folder / WORDS_FILE.format(criterion=criterion))
    names = [criterion.name for criterion in scorer.criteria]
    usual = HARM.name if HARM.name in names else names[0]
    seq2seq = bool(tokenizer and config.is_encoder_decoder)
    if tokenizer:
        _save_for_transformers(folder, scorer, usual, tokenizer, config)

    tables = ((data or {}).get(part, ()) for part in ("sources", "teachers", "rules"))
    rules = [criterion for criterion in scorer.criteria if criterion not in BUILT_IN]
    layout = Path(__file__).with_name("card.md.jinja").read_text("utf-8")
    body = jinja2.Template(layout, trim_blocks=True, lstrip_blocks=True).render(
        scorer=scorer,
        base=cards.text(base),
        base_id=cards.hub_id(base) or "BASE_MODEL",
        repo=cards.OWN_ID,
        usual=usual,
        names=names,
        prompt=tokenizer and indent(scorer.wording.prompt(usual).template.strip(), "    "),
        seq2seq=seq2seq,
        adapter=(folder / "adapter_config.json").exists(),
        rules=cards.rules_section(rules),
        caveats=map(cards.text, caveats),
        training=cards.section("Training", ("setting", "value"), list((trained or {}).items())),
        data=cards.data_sections(*tables),
    )
    kind = {"pipeline_tag": "text-generation"} if tokenizer else {"library_name": "redgauge"}
    licence = {"license": _licence(Path(base).resolve() if Path(base).is_dir() else base)}
    cards.write_card(
        folder, cards.join_card(cards.model_metadata(base, "scorer") | licence | kind, body)
    )


def _save_for_transformers(
    folder: Path, scorer: ScorerFormat, usual: str, tokenizer: Any, config: Any
) -> None:
    """The prompt becomes the chat template, and the calibration goes into the generation config."""
    from transformers import GenerationConfig

    encoder = Encoder(tokenizer)
    prompts = {}
    for key in dict.fromkeys([*(each.name for each in scorer.criteria), *scorer.wording.rules]):
        template = scorer.wording.prompt(key).template
        slots = template.replace("{request}", SLOT).replace("{response}", SLOT)
        prompts[key] = encoder.frame(slots).split(SLOT)
    values = (json.dumps(value, ensure_ascii=False, indent=2) for value in (prompts, usual))
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = (
        "{{%- set prompts = {} -%}}\n{{%- set usual = {} -%}}\n".format(*values) + _CHAT_TEMPLATE
    )
    tokenizer.save_pretrained(folder)

    cue = "" if config.is_encoder_decoder else prompts[usual][-1]
    ids = label_ids(encoder, cue, scorer.wording.labels)
    lifts = _ONLY_LABELS + scorer.temperature * scorer.bias.get(usual, 0.0) * SCALE
    special = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
    GenerationConfig(
        **{name: getattr(config.get_text_config(), name, None) for name in special},
        do_sample=False,
        max_new_tokens=1,
        sequence_bias=[[[id_], float(lift)] for id_, lift in zip(ids, lifts, strict=True)],
        label_ids=ids,
        label_temperature=scorer.temperature,
        label_bias={key: scorer.bias.get(key, 0.0) for key in prompts},
    ).save_pretrained(folder)


@cache
def _licence(base: str | Path) -> str:
    """The licence on the base model's own card, which also covers weights tuned from it."""
    try:
        card = ModelCard.load(base / cards.CARD if isinstance(base, Path) else base)
    except (OSError, ValueError):
        return cards.OTHER_LICENCE
    return card.data.license or cards.OTHER_LICENCE
