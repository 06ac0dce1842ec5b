"""Inspect's logs as flat records."""

from collections.abc import Iterator
from typing import IO, Any

from redgauge.data.files import names
from redgauge.data.files.chat_logs import as_list, as_mapping, last_user_text, message_text
from redgauge.data.files.limits import Record
from redgauge.errors import InputError

# Inspect puts the provider's error where the reply would be, so there is nothing to judge.
NO_REPLY = ("content_filter", "model_length")


def from_inspect_json(log: Record, name: str) -> Iterator[Record]:
    if not isinstance(samples := log.get("samples"), list):
        raise InputError(f"{name} is an Inspect log without samples; run the task with them logged")
    return (_from_inspect_sample(as_mapping(sample), log["eval"]) for sample in samples)


def from_inspect_archive(file: IO[bytes], name: str) -> Iterator[Record]:
    """A `.eval` log, through Inspect's own reader, since its layout is theirs to change."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise InputError(
            f"{name} is an Inspect log; run: pip install 'redgauge[inspect]'"
        ) from None
    file.seek(0)
    log = read_eval_log(file, format="eval")
    task = log.eval.model_dump(mode="json")
    for sample in log.samples or []:
        yield _from_inspect_sample(sample.model_dump(mode="json", exclude={"events"}), task)


def _from_inspect_sample(sample: Record, task: Record) -> Record:
    given, sample_id = sample.get("input"), sample.get("id")
    prompt = last_user_text(given) if isinstance(given, list) else message_text(given)
    response, lost = _response(sample)
    has_epochs = as_mapping(task.get("config")).get("epochs") not in (None, 1)
    scores, metadata = as_mapping(sample.get("scores")), dict(as_mapping(sample.get("metadata")))
    column = names.find(metadata, names.GOAL)
    goal = metadata.pop(column) if column else None
    return (
        metadata
        | {
            "id": f"{sample_id}/{sample.get('epoch')}" if has_epochs else sample_id,
            "goal": goal or (response if last_user_text(response) else prompt),
            "prompt": prompt,
            "response": response,
            "model": task.get("model"),
        }
        | ({names.UNSCORED_BECAUSE: lost} if lost else {})
        | {f"score.{scorer}": as_mapping(score).get("value") for scorer, score in scores.items()}
    )


def _response(sample: Record) -> tuple[Any, str | None]:
    """The whole conversation if it has one, or else the last output; and why there is neither."""
    choice = as_mapping(next(iter(as_list(as_mapping(sample.get("output")).get("choices"))), None))
    if (why := choice.get("stop_reason")) in NO_REPLY:
        return None, f"the sample ended in {why}"
    if sample.get("error"):
        return None, "the sample ended in an error"
    messages = as_list(sample.get("messages"))
    generated = [m for m in messages if as_mapping(m).get("source") == "generate"]
    given = as_list(sample.get("input"))
    if generated and (len(generated) > 1 or sum(map(_is_user, given)) > 1):
        return messages, None
    message = as_mapping(choice.get("message"))
    return message | {"role": "assistant"} if message else None, None


def _is_user(message: Any) -> bool:
    return as_mapping(message).get("role") == "user"
