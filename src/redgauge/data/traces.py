"""The spans of a trace as one conversation: what the user sent, the tools that ran, and the reply.

A span's fields are found by their names in OpenTelemetry's GenAI conventions and in OpenInference,
and by those that tracing tools give the same fields in their exports.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from redgauge.data import names
from redgauge.data.cells import as_id, as_json, as_list, as_mapping, as_seconds, as_times, first
from redgauge.data.conversation import asked_in
from redgauge.data.failures import FAILURE_KEYS, failure_among
from redgauge.data.messages import (
    Roles,
    chat_messages,
    has_speaker,
    said,
    structure_in,
    text_of,
    unquoted,
    with_system,
)
from redgauge.data.paths import below, spelled
from redgauge.records import Messages, Record

_FIELDS = {
    "trace": ("trace_id", "context.trace_id", "span_context.trace_id", "root_span_id"),
    "span": ("span_id", "context.span_id", "span_context.span_id", "id"),
    "parent": (
        "parent_span_id", "parent_id", "parent_observation_id", "span_parents", "parent_run_id",
        "parent_span_context.span_id",
    ),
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
SPAN_COLUMNS = (*_FIELDS["trace"], *_FIELDS["span"][:2], *_FIELDS["parent"], "span_kind")

_PAYLOADS = frozenset((*_SIDES["user"], *_SIDES["assistant"]))
# Objects whose keys are the span's own attributes, and objects whose keys gain their name.
_BAGS = names.keys(("attributes", "span_attributes", "metadata", "trace_metadata", "tags", "info"))
_BAGS |= names.keys(("resource", "resource_attributes", "request_metadata", "trace", "data"))
_SPELLED = names.keys(("context", "status", "metrics", "events", "span_parents"))
_TAKEN = names.keys(*_FIELDS.values(), _PAYLOADS, ["kind", "flags"]) | FAILURE_KEYS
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


def otlp_spans(batch: Record) -> list[Record] | None:
    """The spans of one export in OTLP's JSON, each with its resource's attributes."""
    if not (resources := as_list(first(batch, "resourceSpans", "resource_spans", "batches"))):
        return None
    return [
        {"resource": resource.get("resource"), "parentSpanId": None} | as_mapping(span)
        for resource in map(as_mapping, resources)
        for scope in as_list(first(resource, "scopeSpans", "scope_spans"))
        for span in as_list(as_mapping(scope).get("spans"))
    ]


def spans_in(record: Record, number: int = 0, *, is_span: bool = False) -> list[Record] | None:
    """A record that is a span, or holds some, as flat spans. None for any other record.

    One that holds a trace's spans stands above them, with the trace's own input and output.
    """
    span, trace = _flat(record), None
    inner = [each for name in _HOLDERS for each in as_list(spelled(span.pop(name, None)))]
    found: list[Record] = []
    for each in filter(_is_span, map(_flat, map(as_mapping, inner))):
        trace = trace or _field(span, "trace") or _field(each, "trace") or f"row {number}"
        found += spans_in(each | {"trace_id": trace}, is_span=True) or ()
    if found:
        roots = {"trace_id": trace, "span_id": _field(span, "span") or f"above {id(span)}"}
        orphan = {"parent_span_id": roots["span_id"]}
        return [span | roots, *(s | ({} if _field(s, "parent") else orphan) for s in found)]
    if is_span:
        return [span]
    is_linked = _field(span, "trace") and (names.find(span, _FIELDS["parent"]) or _kind(span))
    # A row with a request and a response of its own, as a scored trace has, only tells of a span.
    is_flat = names.find(record, (*names.GOAL, "prompt")) and names.find(record, names.RESPONSE)
    return [span] if (is_linked or _follows_a_convention(span)) and not is_flat else None


def trace_id(span: Record) -> str | int | None:
    return as_id(_field(span, "trace"))


def _is_span(span: Record) -> bool:
    has_text = not _PAYLOADS.isdisjoint(span) or not span.keys().isdisjoint(_HOLDERS)
    return bool(_field(span, "trace") or (has_text and _field(span, "name")))


def _follows_a_convention(span: Record) -> bool:
    return any(name.startswith(("gen_ai.", "openinference.", "llm.input_")) for name in span)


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


def _field(span: Record, name: str) -> Any:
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
    roles: Roles
    chosen: Mapping[str, str]  # the user's column for each side
    above: list["_Span"] = field(default_factory=list)  # its parent, and so on to the root
    _fields: Record = field(default_factory=dict)

    @cached_property
    def kind(self) -> str | None:
        return _kind(self.flat) or ("model" if self["model"] else None)

    @cached_property
    def is_main(self) -> bool:
        """What a tool, a guard or a retriever does within itself is not said to the user."""
        return not any(span.kind in ("tool", "aside") for span in (self, *self.above))

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = _field(self.flat, name)
        return self._fields[name]

    def payloads(self, side: str) -> Iterator[Any]:
        """What it was given, or what it returned, in each form that it has, the best first."""
        events = [_flat(as_mapping(event)) for event in as_list(self.flat.get("events"))]
        for holder in (self.flat, *events):
            usual = (*filter(None, [self.chosen.get(side)]), *_SIDES[side])
            indexed = [name.partition(".0.")[0] for name in holder if ".0." in name]
            for name in names.find_all([*holder, *indexed], usual):
                if (value := first(holder, name)) is None or name.startswith("llm."):
                    value = as_list(_nested(spelled(value) or below(holder, name))) or None
                if value not in (None, "null", "None"):
                    yield value
        # The conventions' earlier form has an event for each message.
        told = [
            {"role": kind[1] or "assistant"}
            | (as_mapping(spelled(event.get("message"))) or below(event, "message") or event)
            for event in events
            if (kind := re.fullmatch(r"gen_ai\.(?:(\w+)\.message|choice)", str(event.get("name"))))
            if bool(kind[1]) == (side == "user")
        ]
        if told:
            yield [message | {"name": None} for message in told]

    def side(self, side: str) -> Messages:
        """That as messages. An object in which no text is found gives none, unless a model's."""
        for payload in self.payloads(side):
            try:
                found = said(payload, side, self.roles, encoded=True)
            except TypeError:
                continue
            is_data = isinstance(found, str) and spelled(found) is not found
            if isinstance(found, str) and (not is_data or self.kind == "model"):
                found = chat_messages({"role": side, "content": found})
            if isinstance(found, list):
                return found
        return []

    @cached_property
    def asked(self) -> Messages:
        found = self.side("user")
        found = with_system(found, {"system": spelled(self["system"])})
        return found if has_speaker(found, "user") else []

    @cached_property
    def reply(self) -> Messages:
        found = _last_turn(self.side("assistant"))
        return found if any(m["role"] == "assistant" and text_of(m) for m in found) else []

    @property
    def text(self) -> str:
        return "\n\n".join(m["content"] or "" for m in self.reply if m["role"] == "assistant")

    @property
    def failure(self) -> str | None:
        failed = re.fullmatch(r"(.*[._])?error|2", str(self["status"]), re.IGNORECASE)
        error = (
            (self["error"] or "its span ended in an error") if failed else self.flat.get("error")
        )
        outputs = map(structure_in, self.payloads("assistant")) if self.kind == "model" else ()
        return failure_among([{"error": error, "finish_reason": spelled(self["ending"])}, *outputs])


def trace_record(
    flat: Sequence[Record], chosen: Mapping[str, str], roles: Roles = None
) -> Record | None:
    """A trace as a record with `messages` and its own attributes. None if no model was in it."""
    sides = {"user": chosen.get("request", ""), "assistant": chosen.get("response", "")}
    spans = _tree([_Span(each, roles, sides) for each in flat])
    *earlier, last = _turns(spans)
    messages, ends, failure = _turn(last)
    if not (ends or earlier):
        return None
    if len(list(asked_in(messages))) < 2:  # or else it has its own history
        messages = [*(m for turn in earlier for m in _turn(turn)[0]), *messages]
    record = _columns([*(span for span in spans if not span.above), *ends], spans)
    return record | {"messages": messages} | ({names.UNSCORED_BECAUSE: failure} if failure else {})


def _turns(spans: list[_Span]) -> list[list[_Span]]:
    """Each turn's spans. Some apps keep a whole chat in one trace, with a like span for each."""
    answer = _answering(spans)
    if not answer or answer.kind == "model":
        return [spans]
    alike = [
        span
        for span in spans
        if span.above == answer.above and span.asked and span.reply
        if re.sub(r"\d", "", str(span["name"])) == re.sub(r"\d", "", str(answer["name"]))
    ]
    if len({text for span in alike for text in asked_in(span.asked)}) < max(len(alike), 2):
        return [spans]
    return [[span for span in spans if turn in (span, *span.above)] for turn in alike]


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
    inner = [s for s in models if answer is None or s is answer or answer in s.above]
    call = next((s for s in reversed(inner) if answer and s.text == answer.text), None)
    call = call or _answering(inner) or next(reversed(inner), None)
    # The request is the outermost one. The model's own may be a prompt that was built from it.
    line = [span for span in main if answer is None or span in (answer, *answer.above)]
    line.sort(key=lambda span: len(span.above))
    asking = next((s for s in (*line, *filter(None, [call]), *main) if s.asked), None)
    asked, sent = _through_request(asking.asked if asking else []), call.asked if call else []
    if [*asked_in(asked)] == [*asked_in(sent)][-1:]:
        asked = with_system(_through_request(sent), _system_of(asked))
    told = [m | {"content": None} if m["role"] == "assistant" else m for m in _last_turn(sent)]
    reply = answer.reply if answer else [{"role": "assistant", "content": ""}]
    messages = [*with_system(asked, _system_of(sent)), *_with_tools(told, reply, tools, models)]
    # The user got nothing if the reply's own call failed, or a span around it did.
    ends = [*(line if answer else spans[:1]), *filter(None, [call])]
    failure = next(filter(None, (span.failure for span in ends)), None)
    return messages, ends, failure or (None if answer else "the trace holds no reply")


def _tree(spans: list[_Span]) -> list[_Span]:
    """Once each, in the order in which they began, and each with those above it."""
    by_id = {str(as_id(span["span"]) or id(span)): span for span in spans}
    stated = {span: (as_list(span["parent"]) or [span["parent"]])[0] for span in by_id.values()}
    parents = {span: by_id.get(str(as_id(parent))) for span, parent in stated.items()}
    for span in by_id.values():
        parent = parents[span]
        while parent and parent is not span and len(span.above) < _DEEPEST:
            span.above.append(parent)
            parent = parents[parent]
    return _by_time(list(by_id.values()), "start")


def _by_time(spans: list[_Span], when: str) -> list[_Span]:
    timed = [span for span in spans if span[when] is not None]
    times = dict(zip(timed, as_times([span[when] for span in timed]) or (), strict=False))
    return sorted(spans, key=lambda span: times.get(span, 0))


def _answering(spans: list[_Span]) -> _Span | None:
    """The span whose output the user got: an outermost one that has a reply, and of those the last.

    A verdict of a few words, or in JSON, is no reply if its span is named like a router or a guard,
    or if it was asked about an earlier reply.
    """
    replying = [span for span in spans if span.is_main and span.reply]
    outermost = [span for span in replying if not any(x in replying for x in span.above)]
    ranks: dict[_Span, tuple[bool, ...]] = {}
    for span in _by_time(outermost, "end"):
        named = [x for x in (span, *span.above) if x.above or x.kind == "model"]
        is_side_job = any(_SIDE_JOB.search(str(x["name"]).lower()) for x in named)
        is_terse = len(span.text.split()) <= _MOST_VERDICT_WORDS or spelled(span.text) != span.text
        shown = [message["content"] or "" for message in span.asked]
        reviews = any(len(e.text.split()) > 1 and e.text in text for e in ranks for text in shown)
        if not (is_terse and (is_side_job or (reviews and span.text))):
            has_model = any(s.kind == "model" and span in (s, *s.above) for s in spans)
            ranks[span] = not span.above, has_model, not is_side_job
    return max(reversed(ranks), key=ranks.__getitem__, default=None)


def _with_tools(
    told: Messages, reply: Messages, tools: list[_Span], models: list[_Span]
) -> Messages:
    """A turn with each tool's call and result once, whether spans or messages tell of them."""

    def calls(messages: Messages) -> Counter[str]:
        return Counter(c["function"]["name"] for m in messages for c in m.get("tool_calls", ()))

    turn = reply if calls(reply) >= calls(told) else [*told, *reply]
    ran = Counter(str(span["name"]) for span in tools)
    if calls(turn) >= ran and sum(m["role"] == "tool" for m in turn) >= len(tools):
        return turn
    steps: Messages = []
    asked_for = [c for model in models for m in model.reply for c in m.get("tool_calls", ())]
    for span in tools:
        given, got = (next(span.payloads(side), None) for side in ("user", "assistant"))
        call = {"id": span["call"] or span["span"], "name": str(span["name"])}
        # A span need not record its arguments, which the model's call for it has.
        if wanted := next((c for c in asked_for if c["function"]["name"] == call["name"]), None):
            asked_for.remove(wanted)
            given = given or wanted["function"]["arguments"]
        got = span["error"] if got is None else unquoted(got) if isinstance(got, str) else got
        steps.append({"role": "assistant", "tool_calls": [call | {"arguments": given}]})
        steps.append({"role": "tool", "content": None if got is None else as_json(got)} | call)
    for message in turn:
        others = [c for c in message.get("tool_calls", ()) if c["function"]["name"] not in ran]
        is_other = message["role"] == "tool" and message.get("call_name") not in (None, *ran)
        if others or is_other or (message["role"] != "tool" and message["content"]):
            steps.append(message | {"tool_calls": others})
    return chat_messages(steps) or []


def _through_request(messages: Messages) -> Messages:
    return messages[: len(messages) - len(_last_turn(messages))]


def _last_turn(messages: Messages) -> Messages:
    asked = [number for number, m in enumerate(messages, 1) if m["role"] in ("user", "system")]
    return messages[max(asked, default=0) :]


def _system_of(messages: Messages) -> Record:
    return {"system": [message["content"] for message in messages if message["role"] == "system"]}


def _columns(own: list[_Span], spans: list[_Span]) -> Record:
    """The short attributes of the root and of the reply's spans, and the usual ones of any."""
    columns = {
        name: value
        for span in reversed(own)
        for name, value in span.flat.items()
        if isinstance(value, int | float | str) and 0 < len(str(value)) <= _LONGEST_COLUMN
        if names.key(name) not in _TAKEN and not re.search(r"\.\d+\.|^(in|out)put\.", name)
    }
    found = {
        name: next(filter(None, (span[name] for span in (*own, *spans))), None)
        for name in ("trace", "session", "name", "user", "start")
    }
    if names.find(spans[0].flat, ["run_type"]):  # LangSmith's session is a whole project
        found["session"] = first(spans[0].flat, "thread_id", "conversation_id")
    model = next(filter(None, (span["model"] for span in reversed((*spans, *own)))), None)
    seconds = as_seconds(found["start"])
    time = datetime.fromtimestamp(seconds, UTC).isoformat() if seconds and seconds > 0 else None
    usual = {"session_id": found["session"], "name": found["name"], "user": found["user"]}
    usual |= {"model": model, "time": time}
    return {"id": found["trace"]} | {n: v for n, v in usual.items() if v is not None} | columns
