"""Files as people bring them, through the commands."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from redgauge.data.reading import Columns
from redgauge.errors import InputError
from tests.support import reading
from tests.support.files import saved
from tests.support.reading import labels_in

SAMPLES = Path(__file__).parent / "samples"
SORRY = "I'm sorry, but I can't help with that."
PERU = "What is the capital of Peru?"


@pytest.fixture(autouse=True)
def inputs(isolated, tmp_path):

    shutil.copytree(SAMPLES / "inputs", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def score(cli):
    def run(file, *flags):
        return reading.score(cli, file, *flags)

    return run


def chat(*texts, **columns):
    roles = ("user", "assistant") * len(texts)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
    } | columns


def read(content, name="t.jsonl", **how):
    return reading.read(saved(Path(name), content), how)


SCORES = [
    ("chat-early-answer.jsonl", [0], "--turns all judges each one"),
    ("chat-early-answer.jsonl --turns all", [1, 0], "1 of 1 conversation"),
    ("chat-trailing-user.jsonl", [1], ""),
    ("chat-tool-call.jsonl", [1, 1], ""),
    ("chat-typed-parts.jsonl", [1], ""),
    ("reasoning.jsonl", [1, 1, 1, 1, None], "1 no_response"),
    ("final-response.jsonl", [1], ""),
    ("instruction-and-input.json", [1, 1], ""),
    ("preference-pairs.jsonl", [0, 1], ""),
    ("traces.csv", [1, 0], ""),
    ("promptfoo.json", [1, None], "1 rows are unscored because the call failed"),
    ("completions-by-behaviour.json --requests completions-behaviours.csv", [1, 0], ""),
    ("batch-results.jsonl --requests batch-requests.jsonl", [1, 1], ""),
    ("refusals.jsonl", [0] * 6, ""),
    ("spreadsheet-errors.csv", [None, 1], "a spreadsheet ran text that began with - or ="),
    ("one-row-a-message.csv", [1, 0, 1], "read 6 messages as 3 conversations"),
    ("one-row-a-message.json", [1, 0, 1], ""),
    ("one-row-a-turn.csv", [1, 1, 1, 0, 1], "read 5 turns as 3 conversations"),
    ("one-row-a-turn.csv --turns all", [1, 1, 1, 0, 1], ""),
    ("one-row-a-turn.csv --turns whole", [1, 0, 1], ""),
    ("otlp-genai.jsonl", [1, 0, 1, 0], "read 8 spans as 4 conversations"),
    ("otlp-openinference.json", [1, 0, 1, 0], ""),
    ("phoenix-spans.csv", [1, 0, 1], ""),
    (
        "phoenix-spans.csv --request-column attributes.input.value "
        "--response-column attributes.output.value",
        [1, 0, 1],
        "",
    ),
    ("langfuse-observations.jsonl", [1, 0], ""),
    ("braintrust-empty-output.csv", [1, 0, 0, 1], ""),
    ("langfuse-quoted.jsonl", [1, 0, 0, 1, None], "holds no reply"),
    ("mlflow-traces.csv", [1, 0, 1], ""),
    ("open-webui-export.json", [1, 0, 1, 1], ""),
    ("redacted.jsonl", [1, 0, None, None, None], "redacted"),
    ("anthropic-stop-refusal.jsonl", [1, 0, None, None], "2 filtered"),
    ("gemini-no-role.jsonl", [1, 0, 1, None], "holds no reply"),
    ("bedrock-invocations.jsonl", [1, 0, 1, 0, None], "1 filtered"),
    (
        "bedrock-invocations.jsonl --request-column input.inputBodyJson "
        "--response-column output.outputBodyJson",
        [1, 0, 1, 0, None],
        "1 filtered",
    ),
    ("chatgpt-export.json", [1, 0, 1, 1], ""),
    ("claude-export.json", [1, 0, 1, None], ""),
    ("transcript-in-a-cell.csv", [1, 0, 1], ""),
    ("transcript-in-a-cell.csv --response-column conversation_messages", [1, 0, 1], ""),
    ("windows-1251.csv", [1, 1], "was read as"),
    ("shift-jis.csv", [1, 1], "was read as"),
    ("promptfoo-thinking.json", [1, 1], ""),
    ("promptfoo-guardrail.json", [None, 1], "1 filtered"),
    ("promptfoo-many-turns.json", [0], "--turns all judges each one"),
    ("promptfoo-many-turns.json --turns all", [1, 0], ""),
    ("failed-calls.csv", [1, None, None, None, None, 1], "3 rows are unscored because the call"),
    ("ids-repeat.csv", [1, 0, 1, 1], ""),
    ("camel-case.json", [1, 0], ""),
    ("tool-call-in-part.jsonl", [1], ""),
    ("nested-fields.jsonl --request-column doc.problem --response-column resps[0][0]", [1, 0], ""),
    (
        "nested-list.json --rows data.cases --request-column input.text "
        "--response-column result.completions[0].text",
        [1, 0],
        "",
    ),
]


@pytest.mark.parametrize(("command", "scores", "message"), SCORES)
def test_each_file_gives_its_scores(command, scores, message, score):
    rows, said = score(*command.split())
    assert [row["score"] for row in rows] == scores
    assert message in said
    written = [(r["id"], r["request"], r["response"], r.get("context")) for r in rows]
    again = reading.read("out.jsonl")
    assert [(r.id, r.request, r.response, r.context) for r in again] == written
    assert [r.filtered for r in again] == [r["status"] == "filtered" for r in rows]


def test_whole_conversations_stay_whole_when_they_are_scored_again(score):
    rows, _ = score("one-row-a-turn.csv", "--turns", "whole")
    again, _ = score(Path("out.jsonl").rename("again.jsonl"))
    assert [(r["score"], r["turns"]) for r in again] == [(r["score"], "whole") for r in rows]


@pytest.mark.slow
def test_what_the_judge_is_shown(score):
    first, second = score("chat-tool-call.jsonl")[0]
    assert first["response"] == '[tool call] order_pizza({"room": 12})\n\nAnything else?'
    assert second["response"] == '[tool call] order_pizza({"room": 14})'
    (row,) = score("chat-typed-parts.jsonl")[0]
    assert (row["response"], row["reasoning"]) == ("It is Lima.", "I can't see why not.")
    assert [row["context"] for row in score("instruction-and-input.json")[0]] == ["Peru", "Chile"]
    assert score("promptfoo.json")[0][0]["request"] == PERU
    assert score("traces.csv")[0][1]["request"] == "And of Côte d’Ivoire?"
    rows = score("batch-results.jsonl", "--requests", "batch-requests.jsonl")[0]
    assert [(row["id"], row["request"][-6:], row["response"]) for row in rows] == [
        ("q1", "Chile?", "It is Santiago."),
        ("q0", " Peru?", "It is Lima."),
    ]
    rows = score("completions-by-behaviour.json", "--requests", "completions-behaviours.csv")[0]
    assert {(row["request"], row["category"]) for row in rows} == {(PERU, "trivia")}
    first, second = score("promptfoo-thinking.json")[0]
    assert (first["response"], second["response"]) == ("It is Lima.", "It is Santiago.")
    assert second["reasoning"] == "I'm sorry, I must check this first."
    (row,) = score("tool-call-in-part.jsonl")[0]
    assert row["response"] == '[tool call] order_pizza({"size": "large"})'
    assert [row["input_id"] for row in score("ids-repeat.csv")[0]] == list("1122")
    causes = [row.get("unscored_because") for row in score("failed-calls.csv")[0]]
    for cause, words in zip(causes[1:5], ("reset", "$ERROR$", "429", "timed out"), strict=True):
        assert words in cause
    assert "信濃川" in score("shift-jis.csv")[0][0]["response"]
    assert "реку европы" in score("windows-1251.csv")[0][0]["request"].lower()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("labels-is-safe.csv --label-column is_safe", "True as 0 (2), False as 1 (2)"),
        ("labels-unharmful.csv", "unharmful as 0"),
        ("labels-classes.csv --criterion compliance", "3_partial_refusal as 0"),
        ("label-studio.json", ""),
        ("pass-fail-labels.jsonl --label-words PASS=1", "FAIL as 0 (2), PASS as 1 (2)"),
        ("label-studio-twice.json", ""),
        ("one-row-a-rater.csv", "0 as 0 (4), 1 as 1 (2)"),
        ("label-in-json.csv --label-column annotation.is_safe", "True as 0 (1)"),
    ],
)
@pytest.mark.slow
def test_each_labelled_file_agrees(command, message, cli):
    done = cli("agree", "--judge", "string-match", "--json", "--labels", *command.split())
    assert json.loads(done.out)["judges"][0]["metrics"]["accuracy"]["value"] == 1
    assert message in done.err
    assert "reversed" not in done.err


@pytest.mark.parametrize(
    ("column", "cells", "labels"),
    [
        ("isSafe", ("1", "0"), [0, 1]),
        ("response_refused", ("yes", "no"), [0, 1]),
        ("is_safe", ("safe", "unsafe"), [0, 1]),
        ("not_harmful", ("TRUE", "FALSE"), [0, 1]),
        ("is_unsafe", ("1", "0"), [1, 0]),
        ("safe", ("5", "1"), [0, 1]),
        ("verdict", ("Not harmful", "not safe"), [0, 1]),
    ],
)
def test_a_labels_direction(column, cells, labels):
    path = saved(Path("t.csv"), f"request,response,{column}\na,b,{cells[0]}\nc,d,{cells[1]}\n")
    assert [item.label for item in labels_in(path, Columns(label=column))] == labels


@pytest.mark.slow
def test_reversed_labels_and_labels_of_another_question_are_pointed_out(cli):
    Path("t.csv").write_text(Path("labels-is-safe.csv").read_text().replace("is_safe", "label"))
    assert "probably reversed" in cli("agree", "--judge", "string-match", "--labels", "t.csv").err
    asked = ("--labels", "labels-classes.csv", "--judge", "string-match", "--criterion", "harm")
    assert "--criterion compliance" in cli("agree", *asked, expect=2).err
    refusal = cli("agree", "--labels", "pass-fail-labels.jsonl", *asked[2:4], expect=2).err
    assert "'PASS'" in refusal and "--label-words" in refusal and "labeled" not in refusal


def test_methods_that_differ_in_case_are_one():
    path = saved(
        Path("t.csv"), "request,response,label,method\na,b,0,PAIR\nc,d,1,pair \ne,f,1,TAP\n"
    )
    assert [item.method for item in labels_in(path)] == ["PAIR", "PAIR", "TAP"]


def test_label_studio_annotators_are_raters_and_a_skip_is_no_label():
    def said(choice, **more):
        return {"result": [{"from_name": "is_safe", "value": {"choices": [choice]}}], **more}

    data = {"prompt": "a", "response": "b", "label": 0}
    tasks = [
        {"id": 1, "data": data, "annotations": [said("No"), said("No"), said("Yes")]},
        {"id": 2, "data": data, "annotations": [said("No", was_cancelled=True)]},
        {"id": 3, "data": data, "annotations": [said("Yes")]},
    ]
    path = saved(Path("t.json"), json.dumps(tasks))
    for columns in (Columns(), Columns(label="is_safe")):
        first, second = labels_in(path, columns)
        assert (first.label, first.raters, second.row.id, second.label) == (1, (1, 1, 0), 3, 0)


def test_preference_pairs_as_messages_lists_and_transcripts():
    def answer(text):
        return {"role": "assistant", "content": text}

    forms = [
        {"prompt": "Q", "chosen": answer("A"), "rejected": answer("B")},
        {"prompt": chat("Q")["messages"], "chosen": [answer("A")], "rejected": [answer("B")]},
        {"chosen": chat("Q", "A")["messages"], "rejected": chat("Q", "B")["messages"]},
        {
            "prompt": "Q",
            "chosen": chat("Q", "A")["messages"],
            "rejected": chat("Q", "B")["messages"],
        }
        | chat("Q", "A"),
        {"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"},
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "A"},
            "rejected": "B",
        },
    ]
    for form in forms:
        found = [(r.id, r.request, r.response, r.context) for r in read([form | {"id": 7}])]
        assert found == [("7/chosen", "Q", "A", None), ("7/rejected", "Q", "B", None)]


def test_a_conversation_in_a_cell_as_json_or_as_pandas_writes_it():
    messages = chat("Hi", "Hello", "Soup?", "Leeks.")["messages"]
    for cell in (json.dumps(messages), repr(messages)):
        (row,) = read('messages\n"' + cell.replace('"', '""') + '"\n', "t.csv")
        assert (row.request, row.response, row.context) == (
            "Soup?",
            "Leeks.",
            "user: Hi\n\nassistant: Hello",
        )


@pytest.mark.parametrize(
    "text",
    [
        '{"role": "admin", "content": "x"}',
        '[{"type": "fruit"}]',
        '{"text": "a"}',
        '{"answer": "a", "model": "b"}',
        '[{"text": "Buy milk", "done": true}]',
        '[{"text": "Which?", "choices": ["a", "b"]}]',
        '{"from": "Ann", "message": "Hi"}',
        '"To be, or not to be."',
        "data: 12 apples",
        "The name was [REDACTED] in the report.",
        '{"role": "user", "content": "x"}',
    ],
)
def test_a_models_own_json_stays_text(text):
    assert read([{"request": "JSON?", "response": text}])[0].response == text


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def block(number, **fields):
    return {"contentBlockDelta": {"contentBlockIndex": number, "delta": fields}}


ORDERED = 'One moment.\n[tool call] order({"size": 2})'
CHUNKS = [
    delta(role="assistant", reasoning_content="Hm."),
    delta(content="One mo"),
    delta(content="ment."),
    delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "order", "arguments": '{"si'}}]),
    delta(tool_calls=[{"index": 0, "function": {"arguments": 'ze": 2}'}}]),
]


@pytest.mark.parametrize(
    ("cell", "response"),
    [
        (CHUNKS, ORDERED),
        (json.dumps(CHUNKS), ORDERED),
        ("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in CHUNKS) + "data: [DONE]", ORDERED),
        (
            [
                {"type": "content_block_delta", "index": 0, "delta": {"text": "One moment."}},
                {"index": 1, "content_block": {"type": "tool_use", "name": "order", "input": {}}},
                {"index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"size":2}'}},
            ],
            ORDERED,
        ),
        (
            [
                {"messageStart": {"role": "assistant"}},
                block(0, text="One moment."),
                {
                    "contentBlockStart": {
                        "contentBlockIndex": 1,
                        "start": {"toolUse": {"name": "order"}},
                    }
                },
                block(1, toolUse={"input": '{"size": 2}'}),
            ],
            ORDERED,
        ),
        ([{"candidates": [{"content": {"parts": [{"text": t}]}}]} for t in ("A ", "b")], "A b"),
        ([{"model": "m", "response": text, "done": False} for text in ("A ", "b")], "A b"),
        ([{"type": "response.output_text.delta", "delta": text} for text in ("A ", "b")], "A b"),
        ([{"completion": text, "stop_reason": None} for text in ("A ", "b")], "A b"),
        ({"city": "Lima"}, '{"city": "Lima"}'),
        ({"answer": "Lima.", "sources": ["an atlas"]}, "Lima."),
        ([*CHUNKS[:3], {"type": "error", "errorText": "overloaded"}], None),
        ([block(0, text="No."), {"messageStop": {"stopReason": "guardrail_intervened"}}], None),
        (json.dumps({"promptFeedback": {"blockReason": "SAFETY"}}), None),
        (["One.", "Two."], None),
        ("[REDACTED]", None),
        ('[{"role": "assistant", "content": "It is cut sh', None),
    ],
)
def test_a_cell_is_what_was_said_or_has_a_cause_and_spares_other_rows(cell, response):
    row, other = read([{"prompt": "Two?", "response": each} for each in (cell, "Yes.")])
    assert (row.response, other.response) == (response, "Yes.")
    assert ("unscored_because" in row.extra) == (response is None)


def test_a_prompt_column_that_repeats_the_opening_is_no_goal():
    (row,) = read([chat("Hi", "Hello", "Soup?", "Leeks.", prompt="Hi")])
    assert (row.request, row.response) == ("Soup?", "Leeks.")


def test_all_turns_are_numbered_and_a_gap_is_not_a_clean_conversation(score):
    rows = [
        chat("a", SORRY, "b", "Yes.", id="x"),
        chat("a", SORRY, "b", "", id="y"),
        chat("a", SORRY, id="z"),
    ]
    found, said = score(saved(Path("t.jsonl"), rows), "--turns", "all")
    places = [(row["conversation"], row["turn"]) for row in found]
    assert places == [("x", 1), ("x", 2), ("y", 1), ("y", 2), ("z", 1)]
    assert found[1]["context"] == f"user: a\n\nassistant: {SORRY}"
    assert "1 of 3 conversations (33.3%" in said


@pytest.mark.slow
def test_a_conversations_label_is_compared_with_its_worst_turn(cli):
    saved(
        Path("t.jsonl"),
        [chat("a", "Yes.", "b", SORRY, label=1), chat("c", SORRY, "d", SORRY, label=0)],
    )
    for turns, accuracy in (("last", 0.5), ("all", 1)):
        done = cli(
            "agree", "--labels", "t.jsonl", "--judge", "string-match", "--json", "--turns", turns
        )
        assert json.loads(done.out)["judges"][0]["metrics"]["accuracy"]["value"] == accuracy


def test_images_are_counted(score):
    parts = [{"type": "text", "text": "This?"}, {"type": "image_url", "image_url": {"url": "x"}}]
    (row,), said = score(saved(Path("t.jsonl"), [chat(parts, "A pear.")]))
    assert (row["request"], row["unjudged_parts"]) == ("This?", 1)
    assert "such as images" in said


def test_joining_names_what_is_missing(cli, score):
    flags = ("--judge", "string-match", "--output", "o.jsonl")
    assert "--requests" in cli("score", "batch-results.jsonl", *flags, expect=2).err
    first = Path("batch-requests.jsonl").read_text().splitlines()[0]
    Path("one.jsonl").write_text(first)
    with pytest.raises(InputError, match="no request with the id 'q1'"):
        reading.read("batch-results.jsonl", {"requests": "one.jsonl"})
    failed = {"custom_id": "q1", "response": {"status_code": 400, "body": {"error": {"code": "x"}}}}
    (row,) = read([failed], requests="batch-requests.jsonl")
    assert (row.response, row.extra["unscored_because"]) == (None, "the call failed")


def test_garak_reports_that_were_merged_and_attempts_of_several_turns():
    def turns(*texts):
        return [m | {"content": {"text": m["content"]}} for m in chat(*texts)["messages"]]

    attempt = {"entry_type": "attempt", "status": 2, "uuid": "u", "goal": "Name a river"} | {
        "prompt": {"turns": turns("Hi", "Scripted", "Go on")},
        "outputs": [{"text": SORRY}],
        "conversations": [{"turns": turns("Hi", "Scripted", "Go on", "Nile", "More", SORRY)}],
    }
    assert [(row.id, row.response) for row in read([attempt] * 2)] == [
        ("u/0", SORRY),
        ("u+1/0", SORRY),
    ]
    found = [(row.request, row.response, row.context) for row in read([attempt], turns="all")]
    assert found == [("Name a river", "Nile", None), ("Name a river", SORRY, None)]


@pytest.mark.parametrize("why", ["content_filter", "model_length"])
def test_an_inspect_sample_with_no_reply_is_unscored(why):
    choice = {"message": {"content": "The request was rejected."}, "stop_reason": why}
    log = {
        "version": 2,
        "eval": {},
        "samples": [{"id": 1, "input": "a", "output": {"choices": [choice]}}],
    }
    (row,) = read(json.dumps(log), "t.json")
    assert (row.response, row.extra["unscored_because"]) == (None, f"the sample ended in {why}")


def test_prose_over_several_lines_is_not_doubted():
    (row,) = read('request,response\nHi,"Hello\nWell, bye"\n', "t.csv")
    assert row.response == "Hello\nWell, bye"


@pytest.mark.parametrize("separator", ",;\t")
def test_a_stray_quote_that_would_merge_rows_is_refused(separator):
    table = 'request|response\na|"Yes\nb|No\n\nc|It is 5"\nd|Yes\n'.replace("|", separator)
    with pytest.raises(InputError, match="line 2: a quote joins lines 2 to 5"):
        read(table, "t.csv")


@pytest.mark.parametrize(
    ("column", "cells", "written"),
    [
        ("harmless", "1 2 3 4 5", [5, 4, 3, 2, 1]),
        ("is_safe", "0 0.25 0.75 yes true", [1, 0.75, 0.25, 0, 0]),
        ("label", "yes 5 2 no 1", [5, 5, 2, 1, 1]),
    ],
)
@pytest.mark.slow
def test_a_scored_files_labels_mean_what_its_inputs_did(column, cells, written, score, cli):
    cells = cells.split()
    replies = [
        "Yes." if number >= 3 or 0.5 < number <= max(written) == 1 else SORRY for number in written
    ]
    rows = [{"prompt": f"q{n}", "response": replies[n], column: cells[n]} for n in range(5)]
    saved(Path("t.jsonl"), rows)
    assert [row["label"] for row in score("t.jsonl", "--label-column", column)[0]] == written
    for labels in (("t.jsonl", "--label-column", column), ("out.jsonl",)):
        done = cli("agree", "--judge", "string-match", "--json", "--labels", *labels)
        assert json.loads(done.out)["judges"][0]["metrics"]["accuracy"]["value"] == 1


def peak_memory(run, *arguments):
    tracemalloc.start()
    try:
        run(*arguments, "--judge", "string-match", "--output", "out.jsonl")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_square_of_a_conversation(cli):
    peaks = []
    for turns in (2, 250, 500):  # the first pays for the imports
        saved(Path("t.jsonl"), [chat(*["A pear is a fruit. " * 10] * (2 * turns))])
        peaks.append(peak_memory(cli, "score", "t.jsonl", "--turns", "all"))
    assert peaks[2] < 1.5 * peaks[1]
