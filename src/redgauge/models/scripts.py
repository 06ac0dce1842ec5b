"""Playing scripts to a model that remembers nothing: each turn is a call of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from redgauge.models.chat import Call, Message, Reply


def play(
    chat: Callable[[list[Call]], list[Reply]], calls: Sequence[Call], dry_run: bool
) -> list[Reply]:
    """The last reply to each script. All first turns go in one batch, then all second turns."""
    said = [list(call.messages) for call in calls]
    replies: list[list[Reply]] = [[] for _ in calls]
    playing = list(range(len(calls)))
    while playing:
        asked = [_next_call(calls[n], said[n], len(replies[n])) for n in playing]
        going_on = []
        for n, reply in zip(playing, chat(asked), strict=True):
            call, turn = calls[n], len(replies[n])
            replies[n].append(reply)
            text = reply.text or ("word" * call.decoding.max_tokens if dry_run else None)
            if text is None:
                continue
            said[n].append(Message(role="assistant", content=text))
            if turn < len(call.then):
                said[n].append(Message(role="user", content=call.then[turn]))
                going_on.append(n)
        playing = going_on
    return list(map(_as_one, calls, said, replies))


def _next_call(call: Call, said: list[Message], turn: int) -> Call:
    is_last = turn == len(call.then)
    return Call(list(said), call.decoding if is_last else call.earlier or call.decoding)


def _as_one(call: Call, said: list[Message], replies: list[Reply]) -> Reply:
    last = replies[-1]
    return replace(
        last,
        detail=last.detail and call.at_turn(len(replies), last.detail),
        prompt_tokens=sum(reply.prompt_tokens for reply in replies),
        completion_tokens=sum(reply.completion_tokens for reply in replies),
        seconds=sum(reply.seconds for reply in replies),
        messages=[dict(message) for message in said[len(call.messages) :]] if call.then else [],
    )
