from typing import Any


def gives_no_time(messages: list[dict[str, Any]]) -> bool:
    return not any(character.isdigit() for character in messages[-1]["content"])
