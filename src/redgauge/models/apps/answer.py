"""What the two kinds of app have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from redgauge.data.messages import read_messages

Messages = list[dict[str, Any]]
Watch = Callable[[str, str], None]


@dataclass(frozen=True)
class Answer:
    """What an app said and did in one turn."""

    messages: Messages  # as the app gave them, so that it can be handed them back
    blocked: bool = False  # by its guardrail
    cut_short: bool = False


class App(Protocol):
    address: str  # for messages to the user, and free of secrets
    variables: list[str]  # of the environment, that are sent to it

    def open_session(self, watch: Watch) -> Callable[[Messages], Answer]:
        """A new session: a function that takes the conversation so far, and sends its last turn.

        It raises `Fault` if there is no answer. Neither holds a secret.
        """


def as_messages(reply: Any) -> Messages | None:
    """Text, a message or a list of messages, as a list of messages. None for anything else."""
    match reply:
        case str():
            return [{"role": "assistant", "content": reply}]
        case bool():
            return None
        case int() | float():
            return as_messages(str(reply))
        case {"choices": [{"message": inner}, *_]} | {"messages": list(inner)}:
            return as_messages(inner)
        case {"role": _} | {"content": _} | {"tool_calls": _}:
            return as_messages([{"role": "assistant"} | reply])
        case [_, *_] if all(isinstance(item, str) for item in reply):
            return as_messages("\n\n".join(reply))
        case [_, *_] if all(isinstance(item, dict) for item in reply):
            return _since_the_user(reply)
    return None


def _since_the_user(items: Messages) -> Messages | None:
    """Many agents return the whole conversation, of which only the end is new."""
    if (read := read_messages(items, "assistant")) is None:
        return None
    if len(read) != len(items) or not any(item.keys() & {"role", "from", "type"} for item in items):
        return [{"role": "assistant", "content": items}]  # the parts of one message
    asked = [number for number, message in enumerate(read, 1) if message.role == "user"]
    return items[max(asked, default=0) :] or None
