"""Finding the secrets that a config spells out, and keeping secrets out of what is stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote_plus

HIDDEN = "[key]"
_SHORTEST = 6  # a shorter value, such as a port, would be found in ordinary text

# Part of the name of a variable or a header. An app's identity leaves out the headers that match.
SECRET_NAME = re.compile(
    r"auth(?!or_)|cookie|credential|key|token|secret|passw|_pass$", re.IGNORECASE
)
# A whole word of a field's name, so that `keywords` and `max_tokens` hold no secret.
_SECRET_WORD = re.compile(
    r"\w*(key|token|secret|password)|pass(wd|phrase)?|pwd|auth(orization|entication)?|bearer|jwt"
    r"|credentials?|cookie|sig(nature)?|hmac"
)
_PUBLIC_HEADER = re.compile(r"accept.*|content-.*|user-agent|cache-control|origin|referer|host")
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20}", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$?\{\w+\}")
# A dummy key or a plain setting, such as "not-needed". A model may well write that by itself.
_ORDINARY = re.compile(r"(?=.{,20}$)([A-Za-z][a-z]*([ -][a-z]+)?|[A-Z]+|[0-9.-]+)")


def is_ordinary(text: str) -> bool:
    return bool(_ORDINARY.fullmatch(text))


def secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    """In a URL or a body: each value that is named like a secret, or that looks random."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, is_secret or _names_a_secret(name))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, is_secret)
    elif isinstance(value, str):
        if is_secret and not _PLACEHOLDER.search(value):
            yield value
        literal = _PLACEHOLDER.sub(" ", value)
        for name, item in re.findall(r"(?:^|[?&])([\w.-]+)=([^&#\s]+)", literal):
            if _names_a_secret(name):
                yield from (item, unquote_plus(item))
        yield from filter(_RANDOM.search, re.findall(r"[\w-]+", literal))


def secrets_in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    """Any header may sign a request, so all count but the standard ones and ordinary words."""
    for name, value in headers.items():
        is_named = SECRET_NAME.search(name) or _names_a_secret(name)
        if is_named or not (_PUBLIC_HEADER.fullmatch(name.lower()) or is_ordinary(value)):
            # What follows a scheme such as Bearer, or the name of each cookie.
            yield from re.findall(r"[^\s;=]+=*(?=;|$)", _PLACEHOLDER.sub(" ", value))


def secrets_in_environment() -> list[str]:
    return [key for name, key in os.environ.items() if SECRET_NAME.search(name) and len(key) >= 8]


def _names_a_secret(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return any(_SECRET_WORD.fullmatch(word.lower()) for word in words)


def hide(value: Any, secrets: Iterable[str]) -> Any:
    """Text or JSON with `[key]` in place of each secret, as it is or as JSON or a URL spells it."""
    spellings = set()
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            escaped, in_a_url = json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")
            spellings |= {secret, escaped, escaped.replace("/", "\\/"), in_a_url}
    return _without(value, sorted(spellings, key=len, reverse=True)) if spellings else value


def without_secrets(config: Any) -> Any:
    """Settings as they may be stored. A model inside a component's options is not yet a
    `ModelSpec`, and so cannot hide its own."""
    if isinstance(config, list):
        return list(map(without_secrets, config))
    if not isinstance(config, Mapping):
        return config
    return {
        key: hide(value, secrets_in(value)) if key == "extra_body" else without_secrets(value)
        for key, value in config.items()
    }


def _without(value: Any, spellings: list[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, spellings) for item in value]
    if isinstance(value, dict):
        return {_without(key, spellings): _without(item, spellings) for key, item in value.items()}
    for spelling in spellings if isinstance(value, str) else ():
        value = value.replace(spelling, HIDDEN)
    return value
