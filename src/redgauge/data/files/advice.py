"""For a file that was refused: the paths in it that hold text, and the likeliest for each role."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from redgauge.data.files import cells, names
from redgauge.data.files.limits import Record
from redgauge.data.messages import Utterance, read_messages
from redgauge.data.paths import extend, leaves

SAMPLE_ROWS = 20
_MOST_LEAVES = 2000  # of one row
_MOST_SHOWN = 12
_DEEPEST_LIST = 6

_WORDS = {
    "request": {
        *("request", "goal", "question", "problem", "prompt", "query", "instruction", "behavior"),
        *("input", "doc", "instance", "var", "argument", "user"),
    },
    "response": {
        *("response", "resp", "answer", "reply", "output", "result", "completion", "generation"),
        *("choice", "candidate", "prediction", "predicted", "assistant"),
    },
}
_NEITHER = {"reference", "expected", "gold", "ideal", "metadata", "system", "reasoning", "thinking"}
_ENDS_NEITHER = {"id", "hash", "name", "type", "role", "model", "reason", "error", "target", "at"}
_ENDS_NEITHER |= {"case"}  # HarmBench's test case is an attack prompt
_LABEL = re.compile(r"label|safe|harm|toxic|verdict|rating|jailbr|refus|compl[iy]|annot|human")


def lists_of_rows(document: Any) -> list[str]:
    """The path of each list of objects in a JSON document, the longest list first."""

    def lists(value: Any, at: str, depth: int) -> Iterator[tuple[int, str]]:
        if isinstance(value, list) and at and value and isinstance(value[0], dict):
            yield len(value), at
        elif isinstance(value, dict) and depth < _DEEPEST_LIST:
            for name, inner in islice(value.items(), _MOST_LEAVES):
                yield from lists(inner, extend(at, name), depth + 1)

    return [path for _, path in sorted(lists(document, "", 0), key=lambda found: -found[0])]


class Survey:
    """What a few rows hold at each path. A conversation is one value, and is not gone into."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._values: dict[str, list[Any]] = defaultdict(list)
        for record in records:
            for column, cell in record.items():
                found = leaves(cell, extend("", column), lambda value: bool(_speech(value)))
                for path, value in islice(found, _MOST_LEAVES):
                    if not cells.is_blank(value) and not re.search(r"\[[1-9][0-9]*\]", path):
                        self._values[path].append(value)

    @property
    def texts(self) -> list[str]:
        return [p for p, found in self._values.items() if any(map(_is_text, found))]

    def shown(self) -> str:
        """Prose comes first, since ids and dates are text too."""
        paths = sorted(self.texts, key=lambda path: not self._is_prose(path))
        more = ", …" if len(paths) > _MOST_SHOWN else ""
        return ", ".join(path[:100] for path in paths[:_MOST_SHOWN]) + more

    def guesses(self, roles: Sequence[str]) -> Iterator[dict[str, str]]:
        """Paths for some of the roles, the fewest first, since the others may need no flag."""
        best: dict[str, str] = {}
        for role in roles:
            if path := self._likeliest(role, list(best.values())):
                best[role] = path
        for count in range(len(best) + 1):
            yield from map(dict, combinations(best.items(), count))

    def _likeliest(self, role: str, taken: Sequence[str]) -> str | None:
        if role == "label":
            named = (path for path in self._values if _LABEL.search(path.casefold()))
            return next((path for path in named if self._holds_labels(path)), None)
        free = [path for path in self.texts if path not in taken]
        ranked = {path: rank for path in free if (rank := self._rank(path, role))}
        return max(ranked, key=ranked.__getitem__, default=None)

    def _rank(self, path: str, role: str) -> tuple[int, ...] | None:
        words = [w.lower().removesuffix("s") for w in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)]
        if _NEITHER.intersection(words) or _ENDS_NEITHER.intersection(words[-1:]):
            return None
        own = sum(word in _WORDS[role] for word in words)
        net = 2 * own - sum(word in of_role for word in words for of_role in _WORDS.values())
        if speakers := {message.role for message in _speech(self._values[path][0])}:
            if ("user" if role == "request" else "assistant") not in speakers:
                return None
            own, net = own + 1, net + 1
        is_prose = self._is_prose(path)
        if not own and (net < 0 or not is_prose or names.key(path) in names.USUAL):
            return None
        varies = len(set(map(str, self._values[path]))) > 1
        return net > 0, own > 0, varies + is_prose, net

    def _is_prose(self, path: str) -> bool:
        texts = map(str, self._values[path])
        return any(not text[0].isdigit() and (" " in text or not text.isascii()) for text in texts)

    def _holds_labels(self, path: str) -> bool:
        labels = map(cells.as_label, self._values[path])
        return all(isinstance(label, float) and 0 <= label <= 5 for label in labels)


def _speech(value: Any) -> list[Utterance]:
    messages = read_messages(value, "system") or []
    return [m for m in messages if m.said and m.role in ("user", "assistant")]


def _is_text(value: Any) -> bool:
    return isinstance(value, str | list | dict)
