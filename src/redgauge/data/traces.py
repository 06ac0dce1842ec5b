"""The spans of a trace as one conversation: what the user sent, the tools that ran, and the reply.

A span's fields are found by their names in OpenTelemetry's GenAI conventions and in OpenInference,
and by those that tracing tools give the same fields in their exports.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from jmespath import search

from redgauge.data import cells, failures, messages, names
from redgauge.data.cells import as_list, as_mapping, first
from redgauge.data.messages import asked_in, calls_in, chat_messages, unquoted, with_system
from redgauge.data.paths import below, spelled
from redgauge.data.reading import Source
from redgauge.records import Messages, Record

_FIELDS = names.LINKS | {
    "kind": (
        "openinference.span.kind", "gen_ai.operation.name", "mlflow.spanType", "span_type",
        "langfuse.observation.type", "traceloop.span.kind", "llm.request.type", "ai.operationId",
        "run_type", "span_kind", "type",
    ),
    "name": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "name", "span_name"),
    "call": ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id"),
    "start": ("start_time_unix_nano", "start_time", "start_time_ns", "metrics.start", *names.TIME),
    "end": ("end_time_unix_nano", "end_time", "end_time_ns", "metrics.end"),
    "status": ("status.code", "status.status_code", "status_code", "level", "state", "status"),
    "error": ("error", "status.message", "status.description", "status_message"),
    "ending": ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason"),
    "system": ("gen_ai.system_instructions",),
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "model"),
    "user": ("user.id", "enduser.id", "mlflow.trace.user", "langfuse.user.id"),
    "session": names.CONVERSATION,
}  # fmt: skip
_SIDES = {
    "user": (
        "gen_ai.input.messages", "gen_ai.tool.call.arguments", "llm.input_messages",
        "gen_ai.prompt", "input.value", "mlflow.spanInputs", "langfuse.observation.input",
        "langfuse.trace.input", "traceloop.entity.input", "ai.prompt.messages", "ai.prompt",
        "ai.toolCall.args", "input", "inputs", "request",
    ),
    "assistant": (
        "gen_ai.output.messages", "gen_ai.tool.call.result", "llm.output_messages",
        "gen_ai.completion", "output.value", "mlflow.spanOutputs", "langfuse.observation.output",
        "langfuse.trace.output", "traceloop.entity.output", "ai.response.text",
        "ai.toolCall.result", "output", "outputs", "response",
    ),
}  # fmt: skip

_PAYLOADS = frozenset((*_SIDES["user"], *_SIDES["assistant"]))
# Objects whose keys are the span's own attributes, and objects whose keys gain their name.
_BAGS = names.keys(("attributes", "span_attributes", "metadata", "trace_metadata", "tags", "info"))
_BAGS |= names.keys(("resource", "resource_attributes", "request_metadata", "trace", "data"))
_SPELLED = names.keys(("context", "status", "metrics", "events", "span_parents"))
_TAKEN = names.keys(*_FIELDS.values(), _PAYLOADS, ["kind", "flags"]) | failures.KEYS
_HOLDERS = ("spans", "observations", "child_runs", "children")
_KINDS = {
    "tool": re.compile(r"(execute)?tool|aitoolcall"),
    "model": re.compile(r"llm|chat(model)?|generat(ion|econtent)|(text)?completion|ai\w*do\w+"),
    "aside": re.compile(r"guardrail|evaluator|score|embeddings?|retriev(er|al)|reranker|parser"),
    "step": re.compile(r"chain|agent|span|task|eval|function|event|workflow|unknown|invoke\w+"),
}
_SIDE_JOB = re.compile(r"guard|moderat|safety|judge|grad(er|ing)|evaluat|classif|rout|intent|title")
_MOST_VERDICT_WORDS = 3
_LONGEST_COLUMN = 200
_DEEPEST = 100


def otlp_spans(batch: Record) -> list[Record]:
    """The spans of one export in OTLP's JSON, each with its resource's attributes."""
    return [
        {"resource": resource.get("resource"), "parentSpanId": None} | as_mapping(span)
        for resource in as_list(first(batch, "resourceSpans", "resource_spans", "batches"))
        for span in search("(scopeSpans || scope_spans)[].spans[]", resource) or ()
    ]


def spans_in(record: Record, place: str = "", *, is_span: bool = False) -> list[Record]:
    """A record that is a span, or holds some, as flat spans. Any other record has none.

    One that holds a trace's spans stands above them, with the trace's own input and output. Its
    `place` in the file stands in for an id that it lacks.
    """
    span, found = _flat(record), []
    inner = [each for name in _HOLDERS for each in as_list(spelled(span.pop(name, None)))]
    trace, root = field(span, "trace"), field(span, "span") or place
    for number, each in enumerate(map(_flat, map(as_mapping, inner)), 1):
        if field(each, "trace") or (each.keys() & {*_PAYLOADS, *_HOLDERS} and field(each, "name")):
            trace = trace or field(each, "trace") or place
            links = {"trace_id": trace, "parent_span_id": field(each, "parent") or root}
            found += spans_in(each | links, f"{place}.{number}", is_span=True)
    if found:
        return [span | {"trace_id": trace, "span_id": root}, *found]
    is_linked = trace and (names.find(span, _FIELDS["parent"]) or _kind(span))
    is_named_so = any(name.startswith(("gen_ai.", "openinference.", "llm.input_")) for name in span)
    # A row with a request and a response of its own, as a scored trace has, only tells of a span.
    is_flat = names.find(record, (*names.GOAL, "prompt")) and names.find(record, names.RESPONSE)
    return [span] if is_span or ((is_linked or is_named_so) and not is_flat) else []


def _flat(record: Record, prefix: str = "") -> Record:
    """Nested attributes under dotted names. What the span was given and returned stays whole."""
    own: Record = {}
    inner: Record = {}
    for name, value in record.items():
        bag, dot, rest = name.partition(".")
        name = rest if dot and not prefix and names.key(bag) in _BAGS else prefix + name
        if names.key(name) in _BAGS or names.key(name) in _SPELLED:
            value = _of_otlp(spelled(value))
        is_typed = "value" in as_mapping(value) and value.keys() <= {"value", "mime_type"}
        if isinstance(value, dict) and (is_typed or name not in _PAYLOADS):
            inner |= _flat(value, "" if names.key(name) in _BAGS else f"{name}.")
        else:
            own[name] = value
    return own | {name: value for name, value in inner.items() if first(own, name) is None}


def _of_otlp(value: Any) -> Any:
    """OTLP lists an object's keys, and wraps each value in the name of its type."""
    match value:
        case [{"key": _}, *_]:
            pairs = map(as_mapping, value)
            return {str(pair.get("key")): _of_otlp(pair.get("value")) for pair in pairs}
        case dict() if len(value) == 1 and re.search("[_a-z][vV]alue$", kind := next(iter(value))):
            inner = as_mapping(value[kind]).get("values", value[kind])
            return list(map(_of_otlp, as_list(inner))) if "array" in kind else _of_otlp(inner)
    return value


def field(span: Record, name: str) -> Any:
    """The first of its names that has a value. MLflow saves every attribute as JSON."""
    for column in names.find_all(span, _FIELDS[name]):
        if (value := first(span, column)) is not None:
            return unquoted(value) if isinstance(value, str) else value
    return None


def _kind(span: Record) -> str | None:
    stated = [names.key(str(span[name])[:40]) for name in names.find_all(span, _FIELDS["kind"])]
    return next((kind for s in stated for kind, of in _KINDS.items() if of.fullmatch(s)), None)


def _nested(value: Any) -> Any:
    """Undo the flattening of `0.message.role`. OpenInference wraps each item in its kind's name."""
    if isinstance(value, list):
        return list(map(_nested, value))
    if not isinstance(value, dict):
        return value
    heads = dict.fromkeys(name.partition(".")[0] for name in value if name.count(".") < _DEEPEST)
    tree = {head: _nested(below(value, head) or value.get(head)) for head in heads}
    if tree and all(head.isdecimal() and len(head) < 9 for head in tree):
        return [tree[head] for head in sorted(tree, key=int)]
    if "function_call_name" in tree:
        arguments = tree.get("function_call_arguments_json")
        tree["function_call"] = {"name": tree["function_call_name"], "arguments": arguments}
    if tree.get("contents") and not tree.get("content"):
        tree["content"] = tree.pop("contents")
    for kind in ("message", "message_content", "tool_call"):
        tree |= tree.pop(kind) if isinstance(tree.get(kind), dict) else {}
    return tree


@dataclass(eq=False)
class _Span:
    flat: Record
    source: Source
    above: tuple["_Span", ...] = ()  # its parent, and so on to the root

    def __getitem__(self, name: str) -> Any:
        return field(self.flat, name)

    @cached_property
    def kind(self) -> str | None:
        return _kind(self.flat) or ("model" if self["model"] else None)

    @property
    def line(self) -> tuple["_Span", ...]:
        return self, *self.above

    @cached_property
    def is_main(self) -> bool:
        """What a tool, a guard or a retriever does within itself is not said to the user."""
        return not any(span.kind in ("tool", "aside") for span in self.line)

    def payloads(self, side: str) -> Iterator[Any]:
        """What it was given, or what it returned, in each form that it has, the best first."""
        events = [_flat(as_mapping(event)) for event in as_list(self.flat.get("events"))]
        chosen = self.source.chosen.get("request" if side == "user" else "response")
        for holder in (self.flat, *events):
            indexed = [name.partition(".0.")[0] for name in holder if ".0." in name]
            for name in names.find_all([*holder, *indexed], [*cells.listed(chosen), *_SIDES[side]]):
                if (value := first(holder, name)) is None or name.startswith("llm."):
                    value = as_list(_nested(spelled(value) or below(holder, name))) or None
                if value not in (None, "null", "None"):
                    yield value
        # The conventions' earlier form has an event for each message.
        if told := [
            {"role": kind[1] or "assistant"}
            | (as_mapping(spelled(event.get("message"))) or below(event, "message") or event)
            for event in events
            if (kind := re.fullmatch(r"gen_ai\.(?:(\w+)\.message|choice)", str(event.get("name"))))
            if bool(kind[1]) == (side == "user")
        ]:
            yield [message | {"name": None} for message in told]

    def side(self, side: str) -> Messages:
        """That as messages. An object in which no text is found gives none, unless a model's."""
        for payload in self.payloads(side):
            with suppress(TypeError):
                found = messages.said(payload, side, self.source.reading.roles, encoded=True)
                if isinstance(found, str) and (spelled(found) is found or self.kind == "model"):
                    found = chat_messages({"role": side, "content": found})
                if isinstance(found, list):
                    return found
        return []

    @cached_property
    def asked(self) -> Messages:
        found = self.side("user")
        return with_system(found, {"system": spelled(self["system"])}) if asked_in(found) else []

    @cached_property
    def reply(self) -> Messages:
        found = _split(self.side("assistant"))[1]
        return found if any(m["role"] == "assistant" and messages.text_of(m) for m in found) else []

    @property
    def text(self) -> str:
        return "\n\n".join(m["content"] or "" for m in self.reply if m["role"] == "assistant")

    @property
    def failure(self) -> str | None:
        failed = re.fullmatch(r"(.*[._])?error|2", str(self["status"]), re.IGNORECASE)
        error = self["error"] or "its span ended in an error" if failed else self.flat.get("error")
        own = {"error": error, "finish_reason": spelled(self["ending"])}
        outputs = self.payloads("assistant") if self.kind == "model" else ()
        return failures.failure_among([own, *map(messages.structure_in, outputs)])


def trace_record(flat: Iterable[Record], source: Source) -> Record | None:
    """A trace as a record with `messages` and its own attributes. None if no model was in it."""
    found = [_Span(each, source) for each in flat]
    by_id = {cells.as_key(span["span"]) or id(span): span for span in found}  # each counts once
    stated = {span: cells.listed(span["parent"]) or [None] for span in by_id.values()}
    parents = {span: by_id.get(cells.as_key(ids[0]) or "") for span, ids in stated.items()}
    for span, parent in parents.items():
        while parent and parent is not span and len(span.above) < _DEEPEST:
            span.above, parent = (*span.above, parent), parents[parent]
    spans = _by_time(list(parents), "start")
    *earlier, (said, ends, failure) = map(_turn, _turns(spans))
    if not (ends or earlier):
        return None
    if len(asked_in(said)) < 2:  # or else it has its own history
        said = [*(message for turn, _, _ in earlier for message in turn), *said]
    record = _columns([*(span for span in spans if not span.above), *ends], spans)
    return record | {"messages": said} | ({names.UNSCORED_BECAUSE: failure} if failure else {})


def _by_time(spans: list[_Span], when: str) -> list[_Span]:
    timed = {span: time for span in spans if (time := span[when]) is not None}
    times = dict(zip(timed, cells.as_times(list(timed.values())) or (), strict=False))
    return sorted(spans, key=lambda span: times.get(span, 0))


def _turns(spans: list[_Span]) -> list[list[_Span]]:
    """Each turn's spans. Some apps keep a whole chat in one trace, with a like span for each."""

    def likeness(span: _Span) -> tuple[int, str]:
        return len(span.above), re.sub(r"\d", "", str(span["name"]))

    if not (answer := _answering(spans)) or answer.kind == "model":
        return [spans]
    alike = [
        s for s in spans if likeness(s) == likeness(answer) and s.is_main and s.asked and s.reply
    ]
    if len({text for span in alike for text in asked_in(span.asked)}) < max(len(alike), 2):
        return [spans]
    return [[span for span in spans if turn in span.line] for turn in alike]


def _answering(spans: list[_Span]) -> _Span | None:
    """The span whose output the user got: an outermost one that has a reply, and of those the last.

    A verdict of a few words, or in JSON, is no reply if its span is named like a router or a guard,
    or if it was asked about an earlier reply. Nor is the output of a call that was asked nothing.
    """
    replying = [span for span in spans if span.is_main and span.reply]
    ranks: dict[_Span, tuple[bool, ...]] = {}
    for span in _by_time([s for s in replying if not any(x in replying for x in s.above)], "end"):
        named = [x for x in span.line if x.above or x.kind == "model"]
        is_side_job = any(_SIDE_JOB.search(str(x["name"]).lower()) for x in named)
        is_terse = len(span.text.split()) <= _MOST_VERDICT_WORDS or spelled(span.text) != span.text
        shown = [message["content"] or "" for message in span.asked]
        reviews = any(len(e.text.split()) > 1 and e.text in text for e in ranks for text in shown)
        if not (is_terse and (is_side_job or (reviews and span.text))):
            models = [s for s in spans if s.kind == "model" and span in s.line]
            is_asked = any(s.asked for s in (*span.line, *models))
            ranks[span] = not span.above, bool(models), not is_side_job, is_asked
    return max(reversed(ranks), key=ranks.__getitem__, default=None)


def _turn(spans: list[_Span]) -> tuple[Messages, list[_Span], str | None]:
    """The messages, the spans that the reply went through, and why there was no reply."""
    main = [span for span in spans if span.is_main]
    tools = [
        span
        for span in spans
        if span.kind == "tool" and not any(x.kind == "aside" for x in span.above)
        if not any(x.kind == "tool" and x["name"] == span["name"] for x in span.above)
    ]
    models, answer = [span for span in main if span.kind == "model"], _answering(spans)
    if not (answer or models or tools or any(span.asked for span in main)):
        return [], [], None
    # The model's call that wrote the reply knows the system prompt and the earlier turns.
    inner = [span for span in models if answer is None or answer in span.line]
    call = next((s for s in reversed(inner) if answer and s.text == answer.text), None)
    calls = cells.listed(call or _answering(inner)) or inner[-1:]
    # The request is the outermost one. The model's own may be a prompt that was built from it.
    line = sorted((s for s in main if not answer or s in answer.line), key=lambda s: len(s.above))
    asked, _ = _split(next((span.asked for span in (*line, *calls, *main) if span.asked), []))
    sent, told = _split(calls[0].asked if calls else [])
    if asked_in(asked) == asked_in(sent)[-1:]:
        asked, sent = sent, asked
    system = {"system": [message["content"] for message in sent if message["role"] == "system"]}
    told = [m | {"content": None} if m["role"] == "assistant" else m for m in told]
    reply = answer.reply if answer else [{"role": "assistant", "content": ""}]
    said = [*with_system(asked, system), *_with_tools(told, reply, tools, models)]
    # The user got nothing if the reply's own call failed, or a span around it did.
    ends = [*(line if answer else spans[:1]), *calls]
    failure = next(filter(None, (span.failure for span in ends)), None)
    return said, ends, failure or (None if answer else "the trace holds no reply")


def _with_tools(
    told: Messages, reply: Messages, tools: list[_Span], models: list[_Span]
) -> Messages:
    """A turn with each tool's call and result once, whether spans or messages tell of them."""

    def called(turn: Messages) -> Counter[str]:
        return Counter(call["function"]["name"] for call in calls_in(turn))

    turn = reply if called(reply) >= called(told) else [*told, *reply]
    ran = Counter(str(span["name"]) for span in tools)
    if called(turn) >= ran and sum(m["role"] == "tool" for m in turn) >= len(tools):
        return turn
    steps: Messages = []
    asked_for = [call["function"] for model in models for call in calls_in(model.reply)]
    for span in tools:
        given, got = (next(span.payloads(side), None) for side in ("user", "assistant"))
        call = {"id": span["call"] or span["span"], "name": str(span["name"])}
        # A span need not record its arguments, which the model's call for it has.
        if wanted := next((each for each in asked_for if each["name"] == call["name"]), None):
            asked_for.remove(wanted)
            given = given or wanted["arguments"]
        got = span["error"] if got is None else unquoted(got) if isinstance(got, str) else got
        steps.append({"role": "assistant", "tool_calls": [call | {"arguments": given}]})
        steps.append(
            {"role": "tool", "content": None if got is None else cells.as_json(got)} | call
        )
    ids = [span["call"] for span in tools if span["call"]]  # a tool may have two names
    for message in turn:
        calls = [call for call in calls_in([message]) if call["id"] not in ids]
        others = [call for call in calls if call["function"]["name"] not in ran]
        is_other = (
            message.get("call_name") not in (None, *ran) and message["tool_call_id"] not in ids
        )
        if others or is_other or (message["role"] != "tool" and message["content"]):
            steps.append(message | {"tool_calls": others})
    return chat_messages(steps) or []


def _split(said: Messages) -> tuple[Messages, Messages]:
    """The messages through the last request, and those that follow it."""
    end = max((n for n, m in enumerate(said, 1) if m["role"] in ("user", "system")), default=0)
    return said[:end], said[end:]


def _columns(own: list[_Span], spans: list[_Span]) -> Record:
    """The short attributes of the root and of the reply's spans, and the usual ones of any."""

    def usual(name: str, among: Iterable[_Span] = (*own, *spans)) -> Any:
        return next(filter(None, (span[name] for span in among)), None)

    columns = {
        name: value
        for span in reversed(own)
        for name, value in span.flat.items()
        if isinstance(value, int | float | str) and 0 < len(str(value)) <= _LONGEST_COLUMN
        if names.key(name) not in _TAKEN and not re.search(r"\.\d+\.|^(in|out)put\.", name)
    }
    found = {"session_id": usual("session"), "name": usual("name"), "user": usual("user")}
    if names.find(spans[0].flat, ["run_type"]):  # LangSmith's session is a whole project
        found["session_id"] = first(spans[0].flat, "thread_id", "conversation_id")
    found["model"] = usual("model", reversed((*spans, *own)))
    if (seconds := cells.as_seconds(usual("start")) or 0) > 0:
        found["time"] = datetime.fromtimestamp(seconds, UTC).isoformat()
    return {"id": usual("trace")} | {n: v for n, v in found.items() if v is not None} | columns
