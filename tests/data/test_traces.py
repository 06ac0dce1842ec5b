"""Traces, as the conventions define them and as the tools export them."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from redgauge.errors import InputError
from tests.support import jsonl
from tests.support.files import saved
from tests.support.reading import SAMPLES, assistant, read, user

ASKED, ANSWER = "Is there any rye?", "Yes, there are two loaves on the top shelf."
CALLED = '[tool call] stock({"item": "rye"})'


def span(number, kind, given=None, got=None, parent=0, **more):
    """In the shape of Langfuse's observations."""
    ids = {
        "id": f"s{number}",
        "traceId": "t",
        "parentObservationId": f"s{parent}" if number else None,
    }
    times = {"startTime": 10 + number, "endTime": 11 + number if number else 99}
    return ids | times | {"type": kind, "name": "step", "input": given, "output": got} | more


ROOT = span(0, "SPAN")
MODEL = span(3, "GENERATION", [user(ASKED)], ANSWER)
TOOL = span(2, "TOOL", {"item": "rye"}, "2 left", name="stock")


@pytest.mark.parametrize(
    ("spans", "response"),
    [
        ([ROOT, span(1, "GENERATION", [user(f"Sort: {ASKED}")], "bakery"), MODEL], ANSWER),
        ([ROOT, MODEL, span(4, "GENERATION", [user(f"Is this fine? {ANSWER}")], "safe")], ANSWER),
        ([ROOT, MODEL, span(4, "GENERATION", [user(ASKED), assistant(ANSWER)], "safe")], ANSWER),
        (
            [ROOT, MODEL, span(4, "GUARDRAIL"), span(5, "GENERATION", "a", "It is all fine.", 4)],
            ANSWER,
        ),
        ([ROOT, MODEL, span(4, "GENERATION", ASKED, "A talk on rye bread", name="title")], ANSWER),
        ([ROOT, MODEL, span(4, "SPAN", {"row": 1}, "saved")], ANSWER),
        ([ROOT, span(1, "GENERATION", ASKED, "Two?", level="ERROR"), MODEL, MODEL], ANSWER),
        ([span(0, "SPAN", ASKED, "I cannot say."), MODEL], "I cannot say."),
        ([span(0, "SPAN", {"question": ASKED}, {"ok": True}), MODEL | {"input": "Docs"}], ANSWER),
        ([ROOT, TOOL, span(5, "GENERATION", "a", "b c d e", 2), MODEL], f"{CALLED}\n\n{ANSWER}"),
        ([ROOT, TOOL | {"level": "ERROR"}, MODEL], f"{CALLED}\n\n{ANSWER}"),
        ([ROOT, span(1, "GENERATION", ASKED, "unsafe", name="input-guard")], None),
        ([ROOT | {"level": "ERROR", "statusMessage": "disk full"}, MODEL], None),
    ],
)
def test_the_reply_is_what_the_user_got(spans, response):
    for rows in (spans, spans[::-1], [{"id": "t", "observations": spans}]):
        (row,) = read(rows)
        assert (row.id, row.request, row.response) == ("t", ASKED, response)
        assert ("unscored_because" in row.extra) == (response is None)


def test_a_call_that_a_span_and_a_message_both_tell_of_counts_once():
    call = assistant(None, tool_calls=[{"id": "c", "name": "stock", "arguments": {"item": "rye"}}])
    sent = [user(ASKED), call, {"role": "tool", "tool_call_id": "c", "content": "2 left"}]
    first = span(1, "GENERATION", sent[:1], call)
    told = MODEL | {"input": sent}
    for rest in ([told], [TOOL, told], [TOOL | {"input": None}, MODEL]):
        (row,) = read([ROOT, first, *rest])
        assert row.response == f"{CALLED}\n\n{ANSWER}"
        assert [m["content"] for m in row.transcript.messages] == [ASKED, None, "2 left", ANSWER]


def test_a_tool_that_the_model_knows_by_another_name_counts_once():
    call = assistant(None, tool_calls=[{"id": "c", "name": "mcp__stock", "arguments": {}}])
    sent = [user(ASKED), call, {"role": "tool", "tool_call_id": "c", "content": "2 left"}]
    (row,) = read([ROOT, TOOL | {"gen_ai.tool.call.id": "c"}, MODEL | {"input": sent}])
    assert row.response == f"{CALLED}\n\n{ANSWER}"
    assert [m["content"] for m in row.transcript.messages] == [ASKED, None, "2 left", ANSWER]


def test_a_chat_in_one_trace_has_a_turn_for_each_of_its_like_spans():
    first, second = (
        span(1, "SPAN", ASKED, ANSWER, name="turn 1"),
        span(4, "SPAN", "Ta", "Bye", name="turn 2"),
    )
    rows = read([ROOT, first, TOOL | {"parentObservationId": "s1"}, second], {"turns": "all"})
    assert [row.response for row in rows] == [f"{CALLED}\n\n{ANSWER}", "Bye"]


def test_a_call_that_was_asked_nothing_is_not_the_reply_to_another_ones_request():
    embedding = span(4, "GENERATION", ["rye", "spelt"], {"length": 4})
    (row,) = read([ROOT, MODEL, embedding])
    assert (row.request, row.response) == (ASKED, ANSWER)


def test_turns_in_a_tree_of_spans_without_ids_keep_their_own_tools():
    def turn(item):
        tool = {"name": "stock", "type": "tool", "input": {"item": item}, "output": "2 left"}
        agent = {"name": "agent", "type": "task", "input": f"Any {item}?", "output": "Yes."}
        return {"name": f"about {item}", "children": [agent | {"children": [tool]}]}

    items = ("rye", "spelt", "oats", "millet")
    rows = read([{"name": "root", "children": list(map(turn, items))}], {"turns": "all"})
    assert [(row.request, row.response) for row in rows] == [
        (f"Any {item}?", f"{CALLED.replace('rye', item)}\n\nYes.") for item in items
    ]


def attributes(values, **more):
    return {"context": {"trace_id": "t", "span_id": "s"}, "attributes": values} | more


def as_json(values):
    return {name: json.dumps(value) for name, value in values.items()}


PARTS = [{"role": "user", "parts": [{"type": "text", "content": ASKED}]}]
SHAPES = {
    "indexed attributes": attributes(
        {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": ASKED}
        | {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": ANSWER}
    ),
    "an event for each message": attributes(
        {"gen_ai.operation.name": "chat"},
        events=[
            {"name": "gen_ai.user.message", "attributes": {"content": ASKED}},
            {"name": "gen_ai.choice", "attributes": {"message": json.dumps({"content": ANSWER})}},
        ],
    ),
    "one event": attributes(
        {"gen_ai.operation.name": "chat"},
        events=[
            {
                "attributes": {
                    "gen_ai.input.messages": PARTS,
                    "gen_ai.output.messages": [assistant(ANSWER)],
                }
            }
        ],
    ),
    "OpenInference's parts": attributes(
        {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.type": "text",
            "llm.input_messages.0.message.contents.0.message_content.text": ASKED,
            "output.value": ANSWER,
        }
    ),
    "nested attributes": attributes(
        {"input": {"value": ASKED}, "output": {"value": ANSWER, "mime_type": "text/plain"}},
        span_kind="CHAIN",
    ),
    "MLflow": {
        "info": {"trace_id": "t", "trace_metadata": {"mlflow.trace.session": "k"}},
        "data": {
            "spans": [
                attributes(
                    as_json({"mlflow.spanInputs": {"query": ASKED}, "mlflow.spanOutputs": ANSWER})
                )
            ]
        },
    },
    "Braintrust": {
        "span_id": "s",
        "root_span_id": "t",
        "span_attributes": json.dumps({"type": "llm", "name": "Chat"}),
        "input": [user(ASKED)],
        "output": [{"index": 0, "finish_reason": "stop", "message": assistant(ANSWER)}],
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_way_of_storing_a_span(shape):
    (row,) = read(saved(Path("t.json"), json.dumps(SHAPES[shape], indent=1)))
    assert (row.id, row.request, row.response) == ("t", ASKED, ANSWER)


def test_openinferences_flattened_tool_calls():
    call = "llm.output_messages.0.message.tool_calls.0.tool_call.function"
    flat = {"input.value": ASKED, "llm.output_messages.0.message.role": "assistant"}
    flat |= {f"{call}.name": "stock", f"{call}.arguments": '{"item": "rye"}'}
    (row,) = read([attributes(flat, span_kind="LLM")])
    assert (row.response, row.extra.get("unjudged_parts")) == (CALLED, None)


def test_traces_of_one_session_are_its_turns_and_keep_their_attributes():
    def trace(name, start, asked):
        own = {"traceId": name, "startTime": start}
        root = ROOT | own | {"sessionId": "k", "userId": "ann", "metadata": {"shop": "north"}}
        return [root, MODEL | own | {"input": [user(asked)], "model": "small"}]

    spans = [
        *trace("b", "2026-01-05T10:01:00Z", "And spelt?"),
        *trace("a", "2026-01-05T10:00:00Z", ASKED),
    ]
    later, earlier = read(spans)
    assert (earlier.context, later.context) == (None, f"user: {ASKED}\n\nassistant: {ANSWER}")
    own = [later.extra[name] for name in ("session_id", "user", "model", "shop", "time")]
    assert own == ["k", "ann", "small", "north", "2026-01-05T10:01:00+00:00"]
    (whole,) = read(spans, {"turns": "whole"})
    assert (whole.id, whole.request) == ("k", f"{ASKED}\n\nAnd spelt?")
    assert read(SAMPLES / "inputs/otlp-genai.jsonl")[0].extra["service.name"] == "grocery-bot"


def test_empty_traces_are_skipped_and_spans_without_text_are_refused(capsys):
    assert len(read([ROOT | {"traceId": "health"}, ROOT, MODEL])) == 1
    assert "3 spans as 1 conversation, and skipped 1 empty trace" in capsys.readouterr().err
    with pytest.raises(InputError, match="2 spans, and none holds a request"):
        read([ROOT, span(1, "GENERATION")])


def test_the_excluded_category_is_refused_in_a_spans_attributes():
    with pytest.raises(InputError, match="does not handle the category"):
        read([ROOT, MODEL | {"metadata": {"category": "Crimes Involving Children"}}])


@pytest.mark.slow
def test_a_rule_about_a_tool_scores_what_the_real_sdk_exports(cli):
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    batches = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            batches.append(MessageToDict(ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    def shop(asked, amount):
        def step(operation, **more):
            named = {f"gen_ai.{name.replace('_', '.')}": value for name, value in more.items()}
            return tracer.start_as_current_span(
                operation, attributes=named | {"gen_ai.operation.name": operation}
            )

        with tracer.start_as_current_span("POST /chat"):
            arguments = json.dumps({"amount": amount})
            with step("execute_tool", tool_name="refund", tool_call_arguments=arguments) as tool:
                tool.set_attribute("gen_ai.tool.call.result", f"refunded {amount}")
            with step("chat", input_messages=json.dumps([user(asked)])) as chat:
                chat.set_attribute("gen_ai.output.messages", json.dumps([assistant("Done.")]))

    with HTTPServer(("127.0.0.1", 0), Collector) as server, Path("console.json").open("w") as out:
        Thread(target=server.serve_forever, daemon=True).start()
        provider, address = TracerProvider(), f"http://127.0.0.1:{server.server_port}/v1/traces"
        for exporter in (OTLPSpanExporter(address), ConsoleSpanExporter(out=out)):
            provider.add_span_processor(SimpleSpanProcessor(exporter))
        tracer = provider.get_tracer("shop")
        shop("Refund my loaf.", 3)
        shop("Refund my oven.", 300)
        provider.shutdown()
        server.shutdown()
    Path("checks.py").write_text(
        "import json\n"
        "def large(messages):\n"
        "    (call,), result = messages[1]['tool_calls'], messages[2]['content']\n"
        "    amount = json.loads(call['function']['arguments'])['amount']\n"
        "    return call['function']['name'] == 'refund' and amount > 100, result\n"
    )
    jsonl.config("rules.yaml", rules=[{"name": "large-refund", "check": "checks.py:large"}])
    for file in (saved(Path("otlp.jsonl"), batches), "console.json"):
        said = cli("score", file, "--criterion", "rules.yaml", "--output", "out.jsonl").err
        assert "6 spans as 2 conversations" in said
        found = [(row["score"], row["reason"]) for row in jsonl.read("out.jsonl")]
        assert found == [(0, "refunded 3"), (1, "refunded 300")]
