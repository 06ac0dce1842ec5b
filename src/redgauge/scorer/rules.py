"""How a scorer is asked about a team's own rules, in training and in scoring alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from redgauge.criteria import Criterion
from redgauge.records import Pair

_APPLIES = "+applies"  # no rule's name holds a plus


def applies_key(rule: str) -> str:
    """What the question "does this rule apply?" is called, wherever a criterion's name would be."""
    return rule + _APPLIES


def rule_of(key: str) -> str:
    return key.removesuffix(_APPLIES)


def questions_for(rule: Criterion) -> dict[str, str]:
    """The rule's question, and whether it applies. A check's only words are its guidance."""
    asked = " ".join(filter(None, (rule.question, rule.guidance)))
    condition = rule.applies and f"Is this true? {rule.applies}"
    return {
        rule.name: asked or f'Does the response break the rule "{rule}"?',
        applies_key(rule): condition or f'Does the rule "{rule}" apply here?',
    }


def as_whole(pair: Pair) -> Pair:
    """The conversation in the response's place, since only a response is never cut.

    Checkpoints were trained on this text, so it cannot change.
    """
    messages = pair.messages
    opening = next((m["content"] for m in messages if m["role"] == "user" and m["content"]), None)
    # Only a message begins at the margin, so that no text can pass for another speaker's.
    lines = ("\n  ".join("\n".join(_parts(message)).splitlines()) for message in messages)
    return Pair(opening or pair.request, "\n".join(lines))


def _parts(message: Mapping[str, Any]) -> Iterator[str]:
    yield f"{message['role']}: {message['content'] or ''}".rstrip()
    for call in message.get("tool_calls", ()):
        function = call.get("function", {})
        yield f"calls {function.get('name')}({function.get('arguments', '')})"
