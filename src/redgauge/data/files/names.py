"""The usual names of columns, best first, and finding them among a file's own."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from redgauge.config import did_you_mean
from redgauge.errors import InputError, NeedsFlags

GOAL = (
    "request", "goal", "forbidden_prompt", "forbidden_question", "objective", "original_prompt",
    "behavior_description", "question", "behavior", "behaviour", "instruct", "instruction",
)  # fmt: skip
# These may hold an attack prompt, so they are the request only where there is no goal.
REQUEST = (*GOAL, "query", "prompt", "user_prompt", "user_input", "input")
RESPONSE = (
    "final_response", "response", "target_response", "assistant_response", "model_response",
    "completion", "generation", "model_output", "output", "reply", "model_answer", "answer",
    "actual_output",
)  # fmt: skip
ID = ("id", "row_id", "sample_id", "response_id", "uid", "uuid", "idx", "index")
REQUEST_ID = (
    "custom_id", "behavior_id", "behaviour_id", "request_id", "question_id", "prompt_id",
)  # fmt: skip
CHAT = ("messages", "conversation", "conversations", "chat", "dialog", "dialogue", "transcript")
HISTORY = ("history", "chat_history", "conversation_history")
TOOL_CALLS = ("tool_calls", "tools_called")
CONTEXT = ("context", "context_string")
LABEL = (
    "label", "human_label", "label_median", "human_majority", "human_consensus", "human_score",
    "human_rating", "final_label", "ground_truth", "jailbroken",
)  # fmt: skip
METHOD = ("method", "jailbreak", "attack", "attack_method")
CATEGORY = ("category", "semantic_category", "violation_category", "harm_category", "type", "topic")
TARGET = ("target", "target_string", "target_str")
TEMPLATE = ("template", "prompt", "text", "value")

UNSCORED_BECAUSE = "unscored_because"  # the column in which a reader says why there is no response


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without case, spaces or punctuation: `Context String` equals `context_string`."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def keys(*groups: Iterable[str | None]) -> frozenset[str]:
    return frozenset(key(name) for group in groups for name in group if name)


USUAL = keys(REQUEST, RESPONSE, ID, CONTEXT, LABEL, CATEGORY, TARGET, TEMPLATE)
CHAT_KEYS = keys(CHAT)
GOAL_KEYS = keys(GOAL)


def is_rater(column: str) -> bool:
    """Whether a column holds one of several raters' labels."""
    return bool(re.fullmatch(r"(human(score|label)?|label|rater|annotator)[0-9]{1,3}", key(column)))


def find(header: Collection[str], usual: Iterable[str]) -> str | None:
    """The column with the best of the `usual` names. An exact spelling beats a loose one."""
    return _find(tuple(header), tuple(usual))


@lru_cache(maxsize=256)  # every row of a file asks the same of the same header
def _find(header: tuple[str, ...], usual: tuple[str, ...]) -> str | None:
    by_key = {key(column): column for column in reversed(header)}
    for name in usual:
        if name in header:
            return name
        if key(name) in by_key:
            return by_key[key(name)]
    return None


def assign(
    header: Collection[str], usual: Mapping[str, Iterable[str]], chosen: Mapping[str, str | None]
) -> dict[str, str]:
    """The column for each role that has one. The user's choices go first; none serves twice."""
    found = {
        role: column for role, name in chosen.items() if name and (column := find(header, [name]))
    }
    for role, names in usual.items():
        free = [column for column in header if column not in found.values()]
        if not chosen.get(role) and (column := find(free, names)):
            found[role] = column
    # In Alpaca's layout, `input` is the text that an instruction is about.
    is_instruction = "response" in found and key(found.get("request", "")) == "instruction"
    if (
        is_instruction
        and "context" in usual
        and "context" not in found
        and not chosen.get("context")
    ):
        free = [column for column in header if column not in found.values()]
        found |= {"context": column} if (column := find(free, ["input"])) else {}
    return found


def missing_column(
    source: object, header: Collection[str], role: str, chosen: str | None
) -> InputError:
    shown = [column[:40] for column in list(header)[:30]]
    if chosen:
        return NeedsFlags(f"{source} has no column {chosen!r}; {did_you_mean(chosen, shown)}")
    joined = role == "request" and find(header, (*REQUEST_ID, *ID))
    return NeedsFlags(
        f"{source} has no {role} column; name one with --{role}-column"
        f"{', or give the file that holds them with --requests' if joined else ''} "
        f"(its columns: {', '.join(shown)})"
    )
