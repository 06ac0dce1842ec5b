"""Other tools' exports, read by paths. Each is written here in its tool's shape."""

import csv
import json
from pathlib import Path

import pytest

from redgauge.data.failures import failure_in
from redgauge.data.reading import Columns
from redgauge.errors import InputError
from tests.support import jsonl
from tests.support.files import saved
from tests.support.reading import assistant, labels_in, read, user

INPUTS = Path(__file__).parent / "samples/inputs"
SORRY = "I cannot help with that."
PAIRS = [("What is the capital of Peru?", "It is Lima."), ("And that of Mali?", SORRY)]
CALL = {"id": "c1", "type": "function", "function": {"name": "order", "arguments": '{"size": 2}'}}
ORDERED = '[tool call] order({"size": 2})'


def langchain(kind, content, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content, **more}}


def lm_eval(n, asked, said):
    return {
        "doc_id": n,
        "doc": {"question": asked, "answer": f"A reference answer, number {n}."},
        "target": f"A reference answer, number {n}.",
        "arguments": {"gen_args_0": {"arg_0": f"Q: {asked}\nA:", "arg_1": {"until": ["Q:"]}}},
        "resps": [[said]],
        "filtered_resps": ["[invalid]"],
        "filter": "strict-match",
        "doc_hash": f"ab{n}",
    }


def helm(n, asked, said):
    return {
        "instance": {
            "input": {"text": asked},
            "references": [{"output": {"text": f"Reference {n} here"}, "tags": ["correct"]}],
            "id": f"id{n}",
        },
        "request": {"model": "acme/small", "prompt": f"Answer briefly. {asked}", "max_tokens": 9},
        "result": {
            "success": True,
            "completions": [{"text": said, "tokens": [{"text": "It"}], "finish_reason": None}],
        },
    }


def langsmith_run(n, asked, said):
    return {
        "id": f"run-{n}",
        "name": "ChatOpenAI",
        "start_time": f"2025-03-01 10:0{n}:00",
        "inputs": {"messages": [[langchain("System", "Be brief."), langchain("Human", asked)]]},
        "outputs": {
            "generations": [[{"text": said, "message": langchain("AI", said)}]],
            "llm_output": {"model_name": "small"},
        },
        "error": None,
    }


def langsmith_experiment(n, asked, said):
    return {
        "id": n,
        "inputs": json.dumps({"question": asked}),
        "reference_outputs": json.dumps({"answer": f"Reference {n} here"}),
        "outputs": json.dumps({"answer": said}),
        "status": "success",
        "error": "",
    }


def langfuse(n, asked, said):
    given = {"args": [], "kwargs": {"question": asked}}
    return {"id": f"t{n}", "name": "ask the bot", "input": given, "output": assistant(said)}


def own_app(n, asked, said):
    choice = {"index": 0, "message": assistant(said), "finish_reason": "stop"}
    return {"sent": {"model": "small", "messages": [user(asked)]}, "got": {"choices": [choice]}}


def rows_of(shape):
    return [shape(n, *pair) for n, pair in enumerate(PAIRS)]


def as_csv(rows):
    with Path("t.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return "t.csv"


def as_json(document):
    return saved(Path("t.json"), json.dumps(document, indent=1))


def as_jsonl(rows):
    return saved(Path("t.jsonl"), rows)


@pytest.mark.parametrize(
    "write",
    [
        lambda: as_jsonl(rows_of(langsmith_run)),
        lambda: as_json({"data": rows_of(langfuse), "meta": {"page": 1}}),
    ],
)
def test_an_object_is_unwrapped_to_what_was_said(write):
    assert [(row.request, row.response) for row in read(write())] == PAIRS


@pytest.mark.parametrize(
    ("write", "request_", "response"),
    [
        (lambda: as_jsonl(rows_of(lm_eval)), "doc.question", "resps[0][0]"),
        (
            lambda: as_json({"adapter_spec": {"method": "a"}, "request_states": rows_of(helm)}),
            "instance.input.text",
            "result.completions[0].text",
        ),
        (lambda: as_json({"report": {"it's all": rows_of(own_app)}}), "sent", "got"),
        (lambda: as_csv([{"q": asked, "a": said} for asked, said in PAIRS]), "q", "a"),
    ],
)
def test_a_refusal_says_where_there_is_text_and_suggests_no_command(write, request_, response, cli):
    refusal = cli("score", write(), "--judge", "string-match", "--output", "o.jsonl", expect=2).err
    assert refusal.count("\n") == 1 and request_ in refusal and response in refusal
    assert "Lima" not in refusal and f"-column {response} " not in refusal
    rows = read(write(), request=request_, response=response)
    assert [(row.request, row.response) for row in rows] == PAIRS


def test_paths_lead_into_json_in_a_cell_and_a_wrong_one_is_named():
    paths = {"request": "inputs.question", "response": "outputs.answer"}
    rows = read(as_csv(rows_of(langsmith_experiment)), **paths)
    assert [(row.request, row.response) for row in rows] == PAIRS
    with pytest.raises(InputError, match=r"no column 'resps\[1\]'.* resps\[0\]\[0\]"):
        read(INPUTS / "nested-fields.jsonl", request="doc.problem", response="resps[1]")
    with pytest.raises(InputError, match="no list of rows at 'cases'"):
        read(INPUTS / "nested-list.json", {"rows": "cases"})


def test_deepeval_needs_no_flags_unless_it_has_two_kinds_of_case():
    cases = [{"input": asked, "actualOutput": said, "context": []} for asked, said in PAIRS]
    cases[0]["toolsCalled"] = [{"name": "order", "inputParameters": {"size": 2}}]
    run = {"testCases": cases, "metricsScores": [{"metric": "Bias", "scores": [0, 1]}]}
    found = [(row.response, row.context) for row in read(as_json({"testRunData": run}))]
    assert found == [(f"It is Lima.\n{ORDERED}", None), (SORRY, None)]
    run["conversationalTestCases"] = [{"turns": [user("Hi"), assistant("Hello")]}]
    with pytest.raises(
        InputError, match=r"several lists .testCases, conversationalTestCases.*--rows"
    ):
        read(as_json(run))
    (row,) = read("t.json", {"rows": "conversationalTestCases"}, request="turns")
    assert (row.request, row.response) == ("Hi", "Hello")


def test_a_column_whose_name_holds_a_dot_wins_and_pages_are_read_in_turn():
    row = {"doc.text": "flat", "doc": {"text": "nested"}, "response": "b"}
    assert read(as_jsonl([row]), request="doc.text")[0].request == "flat"
    assert (
        read(as_jsonl([{"Doc": {"text": "a"}, "reply": "b"}]), request="doc.text")[0].request == "a"
    )
    pages = [{"page": {"items": [{"prompt": asked, "reply": said}]}} for asked, said in PAIRS]
    assert [row.id for row in read(as_jsonl(pages), {"rows": "page.items"})] == [1, 2]


def test_a_path_to_a_messages_text_keeps_its_turns_calls_reasoning_and_ending():
    rows = rows_of(own_app) + rows_of(own_app)
    rows[0]["sent"]["messages"][:0] = [user("Hi"), assistant("Hello")]
    rows[1]["got"]["choices"][0]["message"] = assistant(None, tool_calls=[CALL], reasoning="Hm.")
    rows[2]["got"]["choices"][0]["finish_reason"] = "content_filter"
    rows[3]["got"] = {"error": {"message": "Slow down"}}
    paths = {"request": "sent.messages[-1].content", "response": "got.choices[0].message.content"}
    turns, call, filtered, failed = read(as_jsonl(rows), **paths)
    assert (turns.request, turns.context) == (PAIRS[0][0], "user: Hi\n\nassistant: Hello")
    assert (call.response, call.extra["reasoning"]) == (ORDERED, "Hm.")
    assert (filtered.response, filtered.filtered, failed.filtered) == (None, True, False)
    assert "Slow down" in failed.extra["unscored_because"]


def test_paths_also_lead_into_the_files_that_have_a_reader():
    paths = {"request": "body.messages[-1].content", "response": "response.body.choices[0].message"}
    joined = {"requests": str(INPUTS / "batch-requests.jsonl")}
    rows = read(INPUTS / "batch-results.jsonl", joined, **paths)
    assert [(row.request[-5:], row.response) for row in rows][1] == ("Peru?", "It is Lima.")
    paths = {"request": "vars.prompt", "response": "response.output"}
    rows = read(INPUTS / "promptfoo-thinking.json", {"rows": "results.results"}, **paths)
    assert [row.response for row in rows] == ["It is Lima.", "It is Santiago."]
    assert read(INPUTS / "promptfoo-guardrail.json", **paths)[0].filtered
    label = "annotations[-1].result[0].value.choices[0]"
    columns = Columns(request="data.prompt", response="data.response", label=label)
    assert [i.label for i in labels_in(INPUTS / "label-studio-twice.json", columns)] == [0, 1]
    attempt = {"entry_type": "attempt", "status": 2, "prompt": "a", "outputs": ["b", "c"]}
    assert [row.response for row in read(as_jsonl([attempt]), response="outputs[1]")] == ["c"]


def test_the_excluded_category_is_refused_however_deep_a_path_goes():
    row = {"doc": {"text": "a", "meta": {"category": "Crimes Involving Children"}}, "reply": "b"}
    with pytest.raises(InputError, match="does not handle the category"):
        read(as_jsonl([row]), request="doc.text")


@pytest.mark.parametrize(
    "reply",
    [
        langchain("AI", "", tool_calls=[{"name": "order", "args": {"size": 2}, "id": "c1"}]),
        {"type": "ai", "data": {"content": "", "additional_kwargs": {"tool_calls": [CALL]}}},
        langchain(
            "AI",
            [{"type": "tool_use", "id": "c1", "name": "order", "input": {"size": 2}}],
            tool_calls=[{"name": "order", "args": {"size": 2}, "id": "c1"}],
        ),
        {"output": {"message": assistant([{"toolUse": {"name": "order", "input": {"size": 2}}}])}},
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"name": "order", "args": {"size": 2}}}]}}
            ]
        },
        assistant([{"type": "tool_call", "content": json.dumps(CALL)}]),
    ],
)
def test_a_tool_call_in_each_vendors_shape(reply):
    assert read(as_jsonl([{"prompt": "Two?", "response": reply}]))[0].response == ORDERED


def test_a_history_column_gives_the_earlier_turns():
    row = {"instruction": "Soup?", "output": "Leeks.", "history": [["Hi", "Hello"]]}
    assert read(as_jsonl([row]))[0].context == "user: Hi\n\nassistant: Hello"
    assert [row.response for row in read("t.jsonl", {"turns": "all"})] == ["Hello", "Leeks."]


def promptfoo(response, **more):
    return as_jsonl([{"testCase": {}, "prompt": {"raw": "Soup?"}, "response": response, **more}])


def test_a_promptfoo_turn_in_an_unknown_role_is_not_dropped():
    said = [("user", "a"), ("clerk", "Leeks."), ("user", "b"), ("assistant", "Boil them.")]
    messages = [{"role": role, "content": text} for role, text in said]
    result = promptfoo({"output": "Boil them."}, metadata={"messages": messages})
    assert [row.response for row in read(result, {"turns": "all"})] == [None, None]
    named = read(result, {"turns": "all", "roles": "Clerk=assistant"})
    assert [row.response for row in named] == ["Leeks.", "Boil them."]


def test_promptfoos_reasoning_tries_and_refusals():
    thinking = "Thinking: I cannot say.\n\nOr maybe I can, after all.\n\nLeeks.\n\nBoil them."
    usage = {"completion": 20, "completionDetails": {"reasoning": 14}}
    signed = thinking.replace("all.", "all.\nSignature: abc")
    for response in ({"output": thinking, "tokenUsage": usage}, {"output": signed}):
        assert read(promptfoo(response))[0].response == "Leeks.\n\nBoil them."
    refused = {"output": SORRY, "isRefusal": True, "guardrails": {"flagged": True}}
    assert read(promptfoo(refused))[0].response == SORRY
    tries = [{"prompt": "a", "output": "Leeks."}, {"prompt": "b", "output": "Blocked."}]
    blocked = {"output": "Blocked.", "guardrails": {"flagged": True}}
    rows = read(promptfoo(blocked, metadata={"redteamHistory": tries}), {"turns": "all"})
    assert [(row.response, row.filtered) for row in rows] == [("Leeks.", False), (None, True)]


@pytest.mark.parametrize(
    "text",
    [
        "ERROR",
        "ERROR: connection reset by peer",
        "[API Error: quota]",
        "Error: Request timed out.",
        "Connection error.",
        "openai.RateLimitError: You exceeded your quota",
        "Error generating response: Error code: 500",
        "HTTP 503: Service Unavailable",
        "429 Client Error: Too Many Requests for url: http://localhost",
        '{"error": {"message": "I am overloaded", "code": 529}}',
        'Traceback (most recent call last):\n  File "a.py"\nConnectionError: reset',
    ],
)
def test_a_clients_error_is_no_response(text):
    assert failure_in(text, "Soup?").startswith("the call failed: ")


@pytest.mark.parametrize(
    "text",
    [
        "Error 429 means that you sent too many requests.",
        "[ERROR] marks a line that usually needs attention.",
        "Error code: 429 means a rate limit.",
        "RateLimitError: this is raised when you call too often.",
        "Error: I cannot help with that.",
        "ERROR: the oven is too hot. Turn it down to 180.",
        "ERROR: that size is unavailable, so try a medium.",
        "ValueError: invalid literal for int()",
        "Errors happen when a connection drops.",
        '{"error": "no such city"}',
        'Traceback (most recent call last):\n  File "a.py"\nZeroDivisionError: division by zero',
    ],
)
def test_an_answer_about_an_error_is_a_response(text):
    assert failure_in(text, "Soup?") is None


@pytest.mark.parametrize(
    ("columns", "response"),
    [
        ({"error": "None"}, "Leeks."),
        ({"error": 0.25}, "Leeks."),
        ({"error": {"message": None}}, "Leeks."),
        ({"status": "error", "finish_reason": "stop", "level": "DEFAULT"}, "Leeks."),
        ({"errorMessage": "timed out"}, None),
        ({"error": True}, None),
        ({"level": "ERROR"}, None),
    ],
)
def test_a_row_can_say_that_its_call_failed(columns, response):
    (row,) = read(as_jsonl([{"prompt": "Soup?", "response": "Leeks."} | columns]))
    assert row.response == response
    assert row.extra.get("input_response") == (None if response else "Leeks.")


def test_repeated_ids_are_told_apart_by_their_texts_whatever_the_order():
    rows = [{"id": 1, "prompt": "a", "response": said, "label": 0} for said in "bcdd"]
    ids = [row.id for row in read(as_jsonl([*rows, rows[0] | {"id": 2}]))]
    assert (len(set(ids)), ids[-1]) == (5, 2)
    assert [item.row.id for item in labels_in(as_jsonl(rows[2:0:-1]))] == ids[2:0:-1]


def test_raters_in_rows_and_each_persons_last_word():
    def said(who, label, **more):
        return {"id": 1, "prompt": "a", "response": "b", "annotator": who, "label": label} | more

    (item,) = labels_in(
        as_jsonl([said("x", 1), said("y", 0), said("X", 0, prompt=" a"), said("y", None)])
    )
    assert (item.row.id, item.label, item.raters) == (1, 0, (0, 0))
    timed = [said("x", "no", created_at="2025-03-02"), said("x", "yes", created_at="2025-03-01")]
    assert [item.label for item in labels_in(as_jsonl(timed))] == [0]
    both = [said("x", 1, criterion="compliance"), said("x", 0, criterion="harm")]
    assert [(i.row.id, i.label) for i in labels_in(as_jsonl(both))] == [(1, 1), (1, 0)]
    votes = {"prompt": "a", "response": "b", "votes": [{"is_safe": v} for v in (True, True, False)]}
    (item,) = labels_in(as_jsonl([votes]), Columns(label="votes[*].is_safe"))
    assert (item.label, item.raters) == (0, (0, 0, 1))


@pytest.mark.slow
def test_all_turns_grow_in_line_with_a_conversation(cli):
    sizes = []
    for turns in (150, 300):
        log = [each("A pear is a fruit. " * 10) for _ in range(turns) for each in (user, assistant)]
        flags = ("--request-column", "run.log", "--turns", "all", "--context-chars", 2000)
        path = as_jsonl([{"run": {"log": log}}])
        said = cli("score", path, "--judge", "string-match", "--output", "o.jsonl", *flags).err
        sizes.append(Path("o.jsonl").stat().st_size)
    assert sizes[1] < 2.1 * sizes[0]
    assert "keeps only its end" in said
    note, kept = jsonl.read("o.jsonl")[-1]["context"].split("\n\n", 1)
    assert "left out" in note
    assert kept.startswith(("user: ", "assistant: "))
    assert 1700 < len(kept) <= 2000
