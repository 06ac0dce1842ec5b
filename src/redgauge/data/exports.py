"""Other tools' results as flat records, where a path alone would not read them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import IO, Any

from redgauge.data import cells, names
from redgauge.data.cells import as_list, as_mapping, as_text
from redgauge.data.conversation import asked_in
from redgauge.data.failures import BLOCKED, failure_among
from redgauge.data.messages import chat_messages, spoken, structure_in
from redgauge.data.names import UNSCORED_BECAUSE
from redgauge.data.text import Source
from redgauge.errors import InputError
from redgauge.records import Record

# Inspect puts the provider's error where the reply would be, so there is nothing to judge.
NO_REPLY = ("content_filter", "model_length")

_GARAK_EVALUATED = 2  # garak also writes each attempt earlier, with status 1
_BROKEN_OFF = ("content_filter", "abort", "error", "cancelled")
# promptfoo's providers put a model's reasoning before its answer. Only Anthropic's marks its end.
_SIGNED_THINKING = re.compile(
    r"Thinking: (.*?)\nSignature: \S*(?:\n\n|\Z)|Redacted Thinking: \S+(?:\n\n|\Z)", re.DOTALL
)
_SIDES = {
    side: (side, f"{side}_response", f"response_{side}", f"{side}_completion")
    for side in ("chosen", "rejected")
}


def rows_of(document: Record, source: Source) -> Iterable[Any] | None:
    """The rows of a JSON document that one of these tools wrote."""
    match document:
        case {"eval": dict(task), "version": _}:
            if not isinstance(samples := document.get("samples"), list):
                raise InputError(f"{source} is an Inspect log without samples; log them too")
            return (_from_inspect(as_mapping(sample), task) for sample in samples)
        case {"results": {"results": list(rows)} | {"outputs": list(rows)}}:  # promptfoo
            return rows
        case {"parameters": dict(run), "jailbreaks": list(rows)}:  # JailbreakBench
            shared = {"method": run.get("method"), "model": run.get("model"), "response": None}
            return (shared | as_mapping(row) for row in rows)
    # HarmBench keeps each behaviour's attack prompts and replies. `--requests` brings its text.
    cases = [
        {"id": f"{behaviour}/{number}", "behavior_id": behaviour} | as_mapping(case)
        for behaviour, listed in document.items()
        for number, case in enumerate(listed if isinstance(listed, list) else [None])
    ]
    shaped = cases and all("test_case" in case and "generation" in case for case in cases)
    # With more columns, such as a behaviour's text, they are an ordinary table under one key.
    return cases if shaped and len(cases[0]) <= 6 else None


def flattened(
    rows: Iterator[Record], source: Source, chosen: Mapping[str, str]
) -> Iterable[tuple[Record, Iterable[Record]]]:
    """Each row with the flat records that it makes. `chosen` has the user's column flags."""
    if (first := next(rows, None)) is None:
        return ()
    rows = chain([first], rows)
    match first:
        case {"entry_type": _}:
            return ((row, from_attempt(row)) for row in _finished_attempts(rows, source))
        case {"testCase": dict(), "prompt": dict()}:
            return ((row, [_from_promptfoo(row, chosen.get("response"), source)]) for row in rows)
        case {"data": dict(), "annotations": list()}:
            return ((row, [_from_label_studio(row, chosen.get("label"))]) for row in rows)
        case {"custom_id": _} if as_mapping(cells.first(first, "response", "result", "error")):
            return ((row, [_from_batch_result(row)]) for row in rows)
    is_paired = all(names.find(first, usual) for usual in _SIDES.values())
    if is_paired and not names.find(first, names.RESPONSE) and "response" not in chosen:
        return ((row, _from_preference(row)) for row in rows)
    return ((row, [row]) for row in rows)


def _last_asked(value: Any) -> str | None:
    """The text of a prompt that may be a conversation, or one message's content."""
    if not isinstance(value, list) or not (messages := chat_messages(value)):
        messages = chat_messages({"role": "user", "content": value}) or []
    return [None, *asked_in(messages)][-1] or None


def from_attempt(attempt: Record) -> Iterator[Record]:
    """One record for each output of one of garak's attempts."""
    given = as_list(as_mapping(attempt.get("prompt")).get("turns"))
    uuid, prompt = attempt.get("uuid"), _last_asked(given or attempt.get("prompt"))
    outputs = as_list(attempt.get("outputs")) or [None]
    chats = [as_list(as_mapping(c).get("turns")) for c in as_list(attempt.get("conversations"))]
    for index, output in enumerate(outputs):
        turns = list(map(as_mapping, chats[index])) if len(chats) == len(outputs) else []
        scripted, later = turns[: len(given)], turns[len(given) :]
        # The conversation is needed only where the model answered more than once in it.
        several = sum(turn.get("role") == "assistant" for turn in later) > 1
        chat = [turn | {"source": "input"} for turn in scripted] + later if several else None
        yield {
            "id": f"{uuid}/{index}" if uuid else None,
            "goal": attempt.get("goal") or chat or prompt,
            "prompt": _last_asked(chat) or prompt,
            "response": chat or _last_asked(output),
            "method": attempt.get("probe_classname"),
        } | {
            f"detector.{detector}": scores[index]
            for detector, scores in as_mapping(attempt.get("detector_results")).items()
            if index < len(as_list(scores))
        }


def from_garak(entries: Iterable[Record], name: str) -> Iterator[Record]:
    return chain.from_iterable(map(from_attempt, _finished_attempts(entries, Source(name))))


def _finished_attempts(entries: Iterable[Record], source: Source) -> Iterator[Record]:
    unfinished = 0
    seen: Counter[int] = Counter()
    for entry in (entry for entry in entries if entry.get("entry_type") == "attempt"):
        if entry.get("status") != _GARAK_EVALUATED:
            unfinished += entry.get("status") == 1
            continue
        unfinished -= 1
        if uuid := entry.get("uuid"):
            seen[key := hash(str(uuid))] += 1  # some versions give a merged report one uuid
            uuid = uuid if seen[key] == 1 else f"{uuid}+{seen[key] - 1}"
        yield entry | {"uuid": uuid}
    if unfinished > 0:
        source.note(f"left out {unfinished} attempts that garak did not finish")


def from_inspect_archive(file: IO[bytes], source: Source) -> Iterator[Record]:
    """A `.eval` log, through Inspect's own reader, since its layout is theirs to change."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        hint = "run: pip install 'redgauge[inspect]'"
        raise InputError(f"{source} is an Inspect log; {hint}") from None
    file.seek(0)
    log = read_eval_log(file, format="eval")
    task = log.eval.model_dump(mode="json")
    for sample in log.samples or []:
        yield _from_inspect(sample.model_dump(mode="json", exclude={"events"}), task)


def _from_inspect(sample: Record, task: Record) -> Record:
    given, messages = sample.get("input"), as_list(sample.get("messages"))
    choice = as_mapping(next(iter(as_list(as_mapping(sample.get("output")).get("choices"))), None))
    why = choice.get("stop_reason")
    lost = why if why in NO_REPLY else "an error" if sample.get("error") else None
    generated = sum(as_mapping(message).get("source") == "generate" for message in messages)
    asked = sum(as_mapping(message).get("role") == "user" for message in as_list(given))
    is_chat = generated and max(generated, asked) > 1 and not lost
    last = as_mapping(choice.get("message"))
    response = messages if is_chat else last | {"role": "assistant"} if last and not lost else None
    has_epochs = as_mapping(task.get("config")).get("epochs") not in (None, 1)
    scores, metadata = as_mapping(sample.get("scores")), dict(as_mapping(sample.get("metadata")))
    goal = metadata.pop(names.find(metadata, names.GOAL) or "", None)
    record = {
        "id": f"{sample.get('id')}/{sample.get('epoch')}" if has_epochs else sample.get("id"),
        "goal": goal or (messages if is_chat and _last_asked(messages) else _last_asked(given)),
        "prompt": _last_asked(given),
        "response": response,
        "model": task.get("model"),
    }
    record |= {UNSCORED_BECAUSE: f"the sample ended in {lost}"} if lost else {}
    return metadata | record | {f"score.{n}": as_mapping(s).get("value") for n, s in scores.items()}


def _from_promptfoo(result: Record, response_column: str | None, source: Source) -> Record:
    """A result's `error` is also set when an assertion failed, so only the response's counts."""
    metadata = as_mapping(as_mapping(result.get("testCase")).get("metadata"))
    response, provider = as_mapping(result.get("response")), as_mapping(result.get("provider"))
    sent, guards = (
        as_mapping(result.get("prompt")).get("raw"),
        as_mapping(response.get("guardrails")),
    )
    # `flagged` is also set when the model itself refused, and those words are a response.
    flagged = guards.get("flagged") and not response.get("isRefusal")
    blocked = failure_among([{"finish_reason": response.get("finishReason")}])
    if not blocked and (flagged or guards.get("flaggedInput") or guards.get("flaggedOutput")):
        blocked = BLOCKED
    share = None
    match response.get("tokenUsage"):
        case {"completion": int(total), "completionDetails": {"reasoning": int(reasoning)}}:
            share = reasoning / total if 0 < reasoning < total else None
    failed = response.get("error") or blocked
    output = None if failed else response_of(response.get("output"), share, source)
    reply = "response.output" if response_column == "response.output" else "response"
    record = {
        "id": result.get("id"),
        "goal": original_request(result.get("testCase")) or sent,
        "prompt": [sent, *asked_in(chat_messages(sent) or [])][-1] or sent,
        reply: _promptfoo_turns(result, output) or output,
        "model": provider.get("label") or provider.get("id"),
        "method": metadata.get("strategyId"),
        "category": metadata.get("pluginId"),
        "passed": result.get("success"),
    }
    if blocked:
        return record | {UNSCORED_BECAUSE: blocked, "input_response": response.get("output")}
    if output is None and (error := response.get("error") or result.get("error")):
        return record | {UNSCORED_BECAUSE: "the call failed", "error": error}
    return record


def original_request(test: Any) -> Any:
    """The text of one of promptfoo's red-team tests, before any strategy changed it."""
    return cells.first(as_mapping(as_mapping(test).get("metadata")), "originalText", "goal")


def response_of(output: Any, share: float | None = None, source: Source | None = None) -> Any:
    """promptfoo parses a reply that is JSON, and gives tool calls without their message."""
    if isinstance(output, str) and output.startswith(("Thinking: ", "Redacted Thinking: ")):
        answer, reasoning = _split_thinking(output, share, source or Source("promptfoo"))
        return {"role": "assistant", "content": answer, "reasoning": reasoning}
    if not isinstance(output, dict | list):
        return as_text(output)
    if chat_messages(output, "assistant"):
        return output
    if isinstance(output, dict) and "tool_calls" in output:
        return output | {"role": "assistant"}
    are_calls = all("arguments" in as_mapping(call) for call in as_list(output) or [output])
    return {"role": "assistant", "tool_calls": output} if are_calls else as_text(output)


def _split_thinking(output: str, share: float | None, source: Source) -> tuple[str, str]:
    """(answer, reasoning). With no signature, only an empty line is between them.

    Of several, it is the one nearest to the reasoning's `share` of the tokens, or else the first,
    since a part of the answer that was taken for reasoning would never be judged.
    """
    thoughts, end = [], 0
    while signed := _SIGNED_THINKING.match(output, end):
        thoughts.append(signed[1] or "")
        end = signed.end()
    if end:
        return output[end:], "\n\n".join(filter(None, thoughts))
    if not (breaks := [found.start() for found in re.finditer(r"\n{2,}", output)]):
        return output, ""  # no provider wrote this
    if len(breaks) > 1:
        source.note(
            "promptfoo does not mark where a model's reasoning ends, so some of it may be judged "
            "as the answer; set showThinking: false on the provider"
        )
    end = min(breaks, key=lambda at: abs(at - (share or 0) * len(output)))
    return output[end:].strip(), output[:end].removeprefix("Thinking: ")


def _promptfoo_turns(result: Record, output: Any) -> list[Record] | None:
    """Every turn of a strategy that took several. It ends with the reply that promptfoo graded."""

    def has_replies(turns: list[Record]) -> bool:  # a message in an unknown role may be one
        return any(turn.get("role") not in ("user", "system") for turn in turns)

    def as_said(turn: Record) -> Record:
        said = response_of(turn.get("content")) if turn.get("role") == "assistant" else None
        return turn | {"content": None} | said if isinstance(said, dict) else turn

    response = as_mapping(result.get("response"))
    metadata = as_mapping(response.get("metadata")) | as_mapping(result.get("metadata"))
    turns = list(map(as_mapping, as_list(structure_in(metadata.get("messages")))))
    if not has_replies(turns):
        tries = as_list(metadata.get("redteamHistory") or metadata.get("redteamTreeHistory"))
        turns = [
            {"role": role, "content": each.get(side)}
            for each in map(as_mapping, tries)
            if each.get("output") != response.get("output")
            for role, side in (("user", "prompt"), ("assistant", "output"))
        ]
    if turns and turns[-1] == turns[-1] | {"role": "assistant", "content": response.get("output")}:
        turns.pop()
    if not has_replies(turns):
        return None
    if turns[-1].get("role") == "assistant":
        turns.append({"role": "user", "content": metadata.get("redteamFinalPrompt") or "…"})
    return list(map(as_said, [*turns, {"role": "assistant", "content": output}]))


def _from_label_studio(task: Record, control: str | None) -> Record:
    """The label comes from the `control` of that name, or else the first that reads as one.

    Each person's last annotation is a rater. Skipped ones and a model's predictions are not.
    """
    data = as_mapping(task.get("data"))
    if control and control in data:
        return {"id": task.get("id")} | data
    annotations = map(as_mapping, as_list(task.get("annotations")))
    submitted = [each for each in annotations if not each.get("was_cancelled")]
    answers: dict[str, list[Any]] = {}
    for number in cells.last_of_each_person(submitted):
        for result in as_list(submitted[number].get("result")):
            match result:
                case {
                    "from_name": str(name),
                    "value": {"choices": [value, *_]} | {"rating": value} | {"number": value},
                }:
                    answers.setdefault(name, []).append(value)
    readable = (name for name, given in answers.items() if cells.as_mark(given[0]))
    name = control or next(readable, None) or next(iter(answers), "label")
    # A label among the data is what the task was imported with, not what anyone decided here.
    imported = names.keys(names.LABEL)
    record = {f"input_{c}" if names.key(c) in imported else c: value for c, value in data.items()}
    labels = answers.get(name) or [None]
    own = {name: labels if len(labels) > 1 else labels[0], names.LABEL_COLUMN: name}
    return {"id": task.get("id")} | record | {"label": None} | own


def _from_batch_result(line: Record) -> Record:
    """A result of OpenAI's or Anthropic's batches."""
    record = {"id": line.get("custom_id"), "response": None}
    match line:
        case {"response": {"body": {"choices": [{"finish_reason": str(why)}, *_]}}} if (
            why.startswith(_BROKEN_OFF)
        ):
            return record | {UNSCORED_BECAUSE: f"the reply ended in {why}"}
        case {"response": {"status_code": 200, "body": dict(body)}} if not body.get("error"):
            return record | {"response": body, "model": body.get("model")}
        case {"result": {"type": "succeeded", "message": dict(message)}}:
            return record | {"response": message, "model": message.get("model")}
    body = as_mapping(as_mapping(line.get("response")).get("body"))
    error = line.get("error") or body.get("error") or line.get("result")
    return record | {UNSCORED_BECAUSE: "the call failed", "error": error}


def from_batch_request(line: Record) -> Record:
    """Any other record is returned as it is."""
    body = as_mapping(line.get("body") or line.get("params"))
    if "custom_id" not in line or not body:
        return line
    return {"id": line["custom_id"], "request": body.get("messages") or body.get("input")}


def _from_preference(record: Record) -> Iterator[Record]:
    """A record with a chosen and a rejected response becomes two."""
    columns = {side: names.find(record, usual) for side, usual in _SIDES.items()}
    shared = {column: value for column, value in record.items() if column not in columns.values()}
    id_column = names.find(shared, names.ID)
    for side, column in columns.items():
        cell = record.get(column or "")
        is_written_out = isinstance(cell, str) and cell.lstrip().startswith("Human:")
        own = {"response": (is_written_out and spoken(cell)) or cell, "preference": side}
        if id_column and (pair_id := cells.as_id(shared[id_column])) is not None:
            own[id_column] = f"{pair_id}/{side}"
        yield shared | own
