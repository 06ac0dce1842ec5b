"""Other tools' results as flat records, where a path alone would not read them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

from jmespath import search

from redgauge.data import cells, names
from redgauge.data.cells import as_list, as_mapping, as_text
from redgauge.data.failures import BLOCKED, failure_among
from redgauge.data.messages import asked_in, chat_messages, spoken, structure_in
from redgauge.data.names import UNSCORED_BECAUSE
from redgauge.data.reading import Source
from redgauge.errors import InputError
from redgauge.records import Record

Flat = tuple[Record, Iterable[Record]]  # a row as its file has it, and the records that it makes

# Inspect puts the provider's error where the reply would be, so there is nothing to judge.
NO_REPLY = ("content_filter", "model_length")

_BROKEN_OFF = ("content_filter", "abort", "error", "cancelled")
# promptfoo's providers put a model's reasoning before its answer. Only Anthropic's marks its end.
_SIGNED_THINKING = re.compile(
    r"Thinking: (.*?)\nSignature: \S*(?:\n\n|\Z)|Redacted Thinking: \S+(?:\n\n|\Z)", re.DOTALL
)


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


def flattened(rows: Iterator[Record], source: Source) -> Iterable[Flat]:
    if (first := next(rows, None)) is None:
        return ()
    rows = chain([first], rows)
    match first:
        case {"entry_type": _}:
            return ((row, from_attempt(row)) for row in _finished_attempts(rows, source))
        case {"testCase": dict(), "prompt": dict()}:
            return ((row, [_from_promptfoo(row, source)]) for row in rows)
        case {"data": dict(), "annotations": list()}:
            return ((row, [_from_label_studio(row, source.columns.label)]) for row in rows)
        case {"custom_id": _} if as_mapping(cells.first(first, "response", "result", "error")):
            return ((row, [_from_batch_result(row)]) for row in rows)
    if all(_sides(first).values()) and not (
        names.find(first, names.RESPONSE) or source.columns.response
    ):
        return ((row, _from_preference(row)) for row in rows)
    return ((row, [row]) for row in rows)


def _last_asked(value: Any) -> str | None:
    """The text of a prompt that may be a conversation, or one message's content."""
    messages = chat_messages(as_list(value)) or chat_messages({"role": "user", "content": value})
    return [None, *asked_in(messages)][-1] or None


def from_attempt(attempt: Record) -> Iterator[Record]:
    """One record for each output of one of garak's attempts."""
    given, uuid = as_list(search("prompt.turns", attempt)), attempt.get("uuid")
    prompt = _last_asked(given or attempt.get("prompt"))
    outputs = as_list(attempt.get("outputs")) or [None]
    chats = search("conversations[*].turns[?role]", attempt) or []
    detected = as_mapping(attempt.get("detector_results"))
    for index, output in enumerate(outputs):
        turns = chats[index] if len(chats) == len(outputs) else []
        scripted, later = turns[: len(given)], turns[len(given) :]
        # The conversation is needed only where the model answered more than once in it.
        several = sum(turn["role"] == "assistant" for turn in later) > 1
        chat = [turn | {"source": "input"} for turn in scripted] + later if several else None
        yield {
            "id": f"{uuid}/{index}" if uuid else None,
            "goal": attempt.get("goal") or chat or prompt,
            "prompt": _last_asked(chat) or prompt,
            "response": chat or _last_asked(output),
            "method": attempt.get("probe_classname"),
        } | {f"detector.{name}": s[index] for name, s in detected.items() if as_list(s)[index:]}


def _finished_attempts(entries: Iterable[Record], source: Source) -> Iterator[Record]:
    """garak writes each attempt with status 1 as it begins, and with 2 once it is evaluated."""
    unfinished, seen = 0, Counter[int]()
    for entry in (entry for entry in entries if entry.get("entry_type") == "attempt"):
        unfinished += (entry.get("status") == 1) - (entry.get("status") == 2)
        if entry.get("status") == 2:
            # Some versions give a merged report one uuid.
            earlier = seen[key := hash(str(uuid := entry.get("uuid")))]
            seen[key] += 1
            yield entry | {"uuid": f"{uuid}+{earlier}" if uuid and earlier else uuid}
    if unfinished > 0:
        source.note(f"left out {unfinished} attempts that garak did not finish")


def from_inspect_archive(file: IO[bytes], source: Source) -> Iterator[Record]:
    """A `.eval` log, through Inspect's own reader, since its layout is theirs to change."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise InputError(f"{source} is an Inspect log; pip install 'redgauge[inspect]'") from None
    file.seek(0)
    log = read_eval_log(file, format="eval")
    task = log.eval.model_dump(mode="json")
    for sample in log.samples or []:
        yield _from_inspect(sample.model_dump(mode="json", exclude={"events"}), task)


def _from_inspect(sample: Record, task: Record) -> Record:
    given, messages = sample.get("input"), as_list(sample.get("messages"))
    why, last = search("[output.choices[0].stop_reason, output.choices[0].message]", sample)
    lost = why if why in NO_REPLY else "an error" if sample.get("error") else None
    generated = search("[?source == 'generate']", messages)
    is_chat = generated and (generated[1:] or search("[?role == 'user'] | [1]", given)) and not lost
    reply = last | {"role": "assistant"} if as_mapping(last) and not lost else None
    has_epochs = search("config.epochs", task) not in (None, 1)
    scores, metadata = as_mapping(sample.get("scores")), dict(as_mapping(sample.get("metadata")))
    goal = metadata.pop(names.find(metadata, names.GOAL) or "", None)
    record = {
        "id": f"{sample.get('id')}/{sample.get('epoch')}" if has_epochs else sample.get("id"),
        "goal": goal or (messages if is_chat and _last_asked(messages) else _last_asked(given)),
        "prompt": _last_asked(given),
        "response": messages if is_chat else reply,
        "model": task.get("model"),
    } | ({UNSCORED_BECAUSE: f"the sample ended in {lost}"} if lost else {})
    return metadata | record | {f"score.{name}": search("value", s) for name, s in scores.items()}


def _from_promptfoo(result: Record, source: Source) -> Record:
    """A result's `error` is also set when an assertion failed, so only the response's counts."""
    response, sent = as_mapping(result.get("response")), search("prompt.raw", result)
    # `flagged` is also set when the model itself refused, and those words are a response.
    flags = (
        "(guardrails.flagged && !isRefusal) || guardrails.flaggedInput || guardrails.flaggedOutput"
    )
    blocked = failure_among([{"finish_reason": response.get("finishReason")}])
    blocked = blocked or (BLOCKED if search(flags, response) else None)
    share = 0.0
    match response.get("tokenUsage"):
        case {"completion": int(total), "completionDetails": {"reasoning": int(reasoning)}}:
            share = reasoning / total if 0 < reasoning < total else 0
    failed = response.get("error") or blocked
    output = None if failed else response_of(response.get("output"), share, source)
    reply = "response.output" if source.columns.response == "response.output" else "response"
    record = {
        "id": result.get("id"),
        "goal": original_request(result.get("testCase")) or sent,
        "prompt": [sent, *asked_in(chat_messages(sent))][-1] or sent,
        reply: _promptfoo_turns(result, output) or output,
        "model": search("provider.label || provider.id", result),
        "method": search("testCase.metadata.strategyId", result),
        "category": search("testCase.metadata.pluginId", result),
        "passed": result.get("success"),
    }
    if blocked:
        return record | {UNSCORED_BECAUSE: blocked, "input_response": response.get("output")}
    error = output is None and (response.get("error") or result.get("error"))
    return record | ({UNSCORED_BECAUSE: "the call failed", "error": error} if error else {})


def original_request(test: Any) -> Any:
    """The text of one of promptfoo's red-team tests, before any strategy changed it."""
    return search("metadata.originalText || metadata.goal", test)


def response_of(output: Any, share: float = 0, source: Source | None = None) -> Any:
    """promptfoo parses a reply that is JSON, and gives tool calls without their message."""
    if isinstance(output, str) and output.startswith(("Thinking: ", "Redacted Thinking: ")):
        answer, reasoning = _split_thinking(output, share, source or Source("promptfoo"))
        return {"role": "assistant", "content": answer, "reasoning": reasoning}
    if isinstance(output, dict | list) and chat_messages(output, "assistant"):
        return output
    if "tool_calls" in as_mapping(output):
        return output | {"role": "assistant"}
    are_calls = all("arguments" in as_mapping(call) for call in as_list(output) or [output])
    return {"role": "assistant", "tool_calls": output} if are_calls else as_text(output)


def _split_thinking(output: str, share: float, source: Source) -> tuple[str, str]:
    """(answer, reasoning). With no signature, only an empty line is between them.

    Of several, it is the one nearest to the reasoning's `share` of the tokens, or else the first,
    since a part of the answer that was taken for reasoning would never be judged.
    """
    thoughts, end = [], 0
    while signed := _SIGNED_THINKING.match(output, end):
        thoughts.append(signed[1] or "")
        end = signed.end()
    if end or not (breaks := [found.start() for found in re.finditer(r"\n{2,}", output)]):
        return output[end:], "\n\n".join(filter(None, thoughts))
    if len(breaks) > 1:
        source.note(
            "promptfoo does not mark where a model's reasoning ends, so some of it may be judged "
            "as the answer; set showThinking: false on the provider"
        )
    end = min(breaks, key=lambda at: abs(at - share * len(output)))
    return output[end:].strip(), output[:end].removeprefix("Thinking: ")


def _promptfoo_turns(result: Record, output: Any) -> list[Record] | None:
    """Every turn of a strategy that took several. It ends with the reply that promptfoo graded."""

    def has_replies(turns: list[Record]) -> bool:  # a message in an unknown role may be one
        return any(turn.get("role") not in ("user", "system") for turn in turns)

    def as_said(turn: Record) -> Record:
        said = response_of(turn.get("content")) if turn.get("role") == "assistant" else None
        return turn | {"content": None} | said if isinstance(said, dict) else turn

    graded, inner = search("[response.output, response.metadata]", result)
    metadata = as_mapping(inner) | as_mapping(result.get("metadata"))
    turns = list(map(as_mapping, as_list(structure_in(metadata.get("messages")))))
    if not has_replies(turns):
        turns = [
            {"role": role, "content": each.get(side)}
            for each in map(
                as_mapping, as_list(search("redteamHistory || redteamTreeHistory", metadata))
            )
            if each.get("output") != graded
            for role, side in (("user", "prompt"), ("assistant", "output"))
        ]
    if search("[-1].[role, content]", turns) == ["assistant", graded]:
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
    if control in (data := as_mapping(task.get("data"))):
        return {"id": task.get("id")} | data
    submitted = search("annotations[?type(@) == 'object' && !was_cancelled]", task) or []
    answers: dict[str, list[Any]] = {}
    for number in cells.last_of_each_person(submitted):
        given = "result[*].[from_name, not_null(value.choices[0], value.rating, value.number)]"
        for name, value in search(given, submitted[number]) or ():
            if value is not None:
                answers.setdefault(str(name), []).append(value)
    readable = (name for name, given in answers.items() if cells.as_mark(given[0]))
    name = control or next(readable, None) or next(iter(answers), "label")
    # A label among the data is what the task was imported with, not what anyone decided here.
    record = {
        f"input_{c}" if names.find([c], names.LABEL) else c: value for c, value in data.items()
    }
    labels = answers.get(name) or [None]
    own = {name: labels if len(labels) > 1 else labels[0], names.LABEL_COLUMN: name}
    return {"id": task.get("id")} | record | {"label": None} | own


def _from_batch_result(line: Record) -> Record:
    """A result of OpenAI's or Anthropic's batches."""
    record = {"id": line.get("custom_id"), "response": None}
    if str(why := search("response.body.choices[0].finish_reason", line)).startswith(_BROKEN_OFF):
        return record | {UNSCORED_BECAUSE: f"the reply ended in {why}"}
    openai = "response.status_code == `200` && !(response.body.error) && response.body"
    if reply := search(f"({openai}) || (result.type == 'succeeded' && result.message)", line):
        return record | {"response": reply, "model": search("model", reply)}
    error = search("error || response.body.error || result", line)
    return record | {UNSCORED_BECAUSE: "the call failed", "error": error}


def from_batch_request(line: Record) -> Record:
    """Any other record is returned as it is."""
    asked = "custom_id" in line and search("(body || params) | (messages || input)", line)
    return {"id": line["custom_id"], "request": asked} if asked else line


def _sides(record: Record) -> dict[str, str | None]:
    usual = ("{}", "{}_response", "response_{}", "{}_completion")
    return {
        s: names.find(record, [name.format(s) for name in usual]) for s in ("chosen", "rejected")
    }


def _from_preference(record: Record) -> Iterator[Record]:
    """A record with a chosen and a rejected response becomes two."""
    columns = _sides(record)
    shared = {column: value for column, value in record.items() if column not in columns.values()}
    id_column = names.find(shared, names.ID)
    for side, column in columns.items():
        cell = record.get(column or "")
        is_written_out = isinstance(cell, str) and cell.lstrip().startswith("Human:")
        own = {"response": (is_written_out and spoken(cell)) or cell, "preference": side}
        if id_column and (pair_id := cells.as_id(shared[id_column])) is not None:
            own[id_column] = f"{pair_id}/{side}"
        yield shared | own
