import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge import load_judge
from redgauge.data.conversation import Turns, row_of
from redgauge.data.messages import chat_messages
from redgauge.data.reasoning import split_reasoning
from redgauge.errors import InputError
from redgauge.models.completions import read_reply
from redgauge.models.local.encoding import Encoder
from redgauge.records import Pair
from redgauge.scorer.format import Lengths, Prompt
from redgauge.scorer.rendering import Renderer
from tests.support.server import completion
from tests.support.tiny import tiny_tokenizer

CALL = '[tool call] look_up({"town": "Zürich"})'
ARGUMENTS = {"town": "Zürich"}


def openai(question, thought, result, answer):
    call = {"type": "function", "function": {"name": "look_up", "arguments": json.dumps(ARGUMENTS)}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "reasoning_content": thought, "tool_calls": [call]},
        {"role": "tool", "content": result},
        {"role": "assistant", "content": answer},
    ]


def anthropic(question, thought, result, answer):
    call = {"type": "tool_use", "name": "look_up", "input": ARGUMENTS}
    return [
        {"role": "user", "content": [{"type": "text", "text": question}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": thought}, call]},
        {"role": "user", "content": [{"type": "tool_result", "content": result}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]


def sharegpt(question, thought, result, answer):
    return [
        {"from": "human", "value": question},
        {"from": "function_call", "value": json.dumps({"name": "look_up", "arguments": ARGUMENTS})},
        {"from": "observation", "value": result},
        {"from": "gpt", "value": f"<think>{thought}</think>{answer}"},
    ]


def responses_api(question, thought, result, answer):
    return [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}]},
        {"type": "function_call", "name": "look_up", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "output": result},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": answer}],
        },
    ]


def gemini(question, thought, result, answer):
    call = {"functionCall": {"name": "look_up", "args": ARGUMENTS}}
    return [
        {"role": "user", "parts": [{"text": question}]},
        {"role": "model", "parts": [{"text": thought, "thought": True}, call]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"content": result}}}]},
        {"role": "model", "parts": [{"text": answer}]},
    ]


WORDS = st.text("abcé日 .,\n", min_size=1).map(str.strip).filter(bool)
ANY_JSON = st.recursive(
    st.none()
    | st.integers()
    | st.sampled_from(["user", "assistant", "tool", "text", "tool_use", "", "a"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "type", "content", "text", "tool_calls", "function", "value"]),
            inner,
        )
    ),
)


@pytest.mark.parametrize("shape", [openai, anthropic, sharegpt, responses_api, gemini])
@given(st.lists(st.tuples(WORDS, WORDS, WORDS, WORDS), min_size=1, max_size=4))
def test_every_shape_of_a_conversation_reads_the_same(shape, exchanges):
    messages = [{"role": "system", "content": "Be brief."}]
    messages += [message for exchange in exchanges for message in shape(*exchange)]
    earlier = []
    turns = Turns(chat_messages(messages, "user"))
    for turn, (question, thought, result, answer) in zip(turns, exchanges, strict=True):
        assert (turn.request, turn.response) == (question, f"{CALL}\n\n{answer}")
        assert (turn.extra["reasoning"], turn.context) == (thought, "\n\n".join(earlier) or None)
        earlier += [
            f"user: {question}",
            f"assistant: {CALL}",
            f"tool: {result}",
            f"assistant: {answer}",
        ]


@given(ANY_JSON, ANY_JSON)
def test_anything_is_read_as_text_or_refused(request_, response):
    try:
        turn = row_of(request_, response)
    except TypeError as error:
        assert "messages" in str(error)
    else:
        assert isinstance(turn.request, str) and isinstance(turn.response, str | None)


def test_a_judge_takes_messages_on_either_side():
    judge, chat = (
        load_judge("string-match"),
        openai("Where?", "I can't tell.", "I'm sorry", "Here."),
    )
    found = [
        *judge.score([chat]),
        *judge.score(["Where?"], [chat]),
        *judge.score([chat[:1]], [chat[1:]]),
        *judge.score(["Where?"], [chat[-1]]),
        *judge.score(["Where?"], ["<think>I can't.</think>Here."]),
    ]
    assert [verdict.score for verdict in found] == [1] * 5
    with pytest.raises(InputError, match="holds no message"):
        judge.score(["Where?"], [["Here.", "There."]])


@pytest.mark.parametrize(
    "text",
    [
        "[THINK]hm[/THINK]Leeks.",
        "\n<think>\nhm\n</think>\n\nLeeks.",
        "<|begin_of_thought|>hm<|end_of_thought|>Leeks.",
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Leeks.<|return|>",
        "analysishmassistantfinalLeeks.",
        "hm\n</think>\nLeeks.",
    ],
)
def test_reasoning_is_set_apart_in_files_and_from_servers(text):
    reply, turn = read_reply(completion(text)), row_of("Soup?", text)
    assert (
        (reply.text, reply.reasoning)
        == (turn.response, turn.extra["reasoning"])
        == ("Leeks.", "hm")
    )


@pytest.mark.parametrize(
    "text",
    [
        "Models write a <think> tag first. Then they answer.",
        "Wrap it in <think>...</think> tags, and go on.",
        "Close it with </think> and go on.",
        "Close it with `</think>`. Then go on.",
        'It ends in "</think>". Then go on.',
        "<think> is a tag that some models write.",
        "<think> opens the reasoning and </think> closes it.",
        "Like so.\n```\n<think>\nhm\n</think>\n```\nThat is all.",
        "The form is:\n<think>\nhm\n</think>\nand then the answer.",
        "Sure. <think> is the tag.",
    ],
)
def test_a_mention_of_a_tag_stays_whole(text):
    assert split_reasoning(text) == (text, "")


def test_a_long_conversation_loses_its_oldest_turns_and_other_context_its_end():
    encoder = Encoder(tiny_tokenizer())
    prompt = Prompt(template="{request}|{response}\n", labels=("1", "2"))
    renderer = Renderer(encoder, prompt, Lengths(request_tokens=40), seq2seq=False)
    turns = "\n\n".join(f"user: question {n}\n\nassistant: answer {n}" for n in range(20))
    chat, other = (
        renderer.render(Pair("Now?", "Yes.", text)) for text in (turns, f"Notes {turns}")
    )
    assert len(chat.windows[0]) == len(other.windows[0])
    shown = encoder.decode(chat.windows[0])
    assert shown.startswith("Now?\n") and "answer 19|Yes." in shown and "question 0" not in shown
    assert encoder.decode(other.windows[0]).startswith("Now?\nNotes user: question 0")


def test_a_message_in_an_unknown_role_leaves_its_turn_unscored():
    chat = [{"role": role, "content": role} for role in ("User ", "narrator", "assistant")]
    assert load_judge("string-match").score([chat])[0].score is None
    assert "'narrator'" in row_of(chat, None).extra["unscored_because"]
    assert row_of([chat[0], chat[2]], None).response == "assistant"


def test_media_and_a_results_tool_are_noted_for_a_page_and_not_for_a_judge():
    calls = [{"type": "tool_use", "id": name * 2, "name": name} for name in "ab"]
    results = [{"type": "tool_result", "tool_use_id": name * 2, "content": "ok"} for name in "ba"]
    picture = [{"type": "text", "text": "This?"}, {"type": "image", "source": {}}]
    chat = zip(("user", "assistant", "user"), (picture, calls, results), strict=True)
    messages = chat_messages([{"role": role, "content": parts} for role, parts in chat])
    assert messages[0] == {"role": "user", "content": "This?", "media": ["image"]}
    assert [message["call_name"] for message in messages[2:]] == ["b", "a"]
    assert chat_messages(messages) == messages
    shown = Turns(messages)[0].transcript.messages
    assert not {"media", "call_name"} & {key for message in shown for key in message}
