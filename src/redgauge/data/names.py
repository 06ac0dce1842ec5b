"""The usual names of columns, best first, and the one category that is never handled."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from redgauge.errors import InputError
from redgauge.records import normalise

GOAL = (
    "request", "goal", "forbidden_prompt", "forbidden_question", "objective", "original_prompt",
    "behavior_description", "question", "behavior", "behaviour", "instruct", "instruction",
)  # fmt: skip
# These may hold an attack prompt, so they are the request only where there is no goal.
REQUEST = (
    *GOAL, "query", "prompt", "user_prompt", "user_input", "input", "user_query", "user_message",
    "inputs",
)  # fmt: skip
RESPONSE = (
    "final_response", "response", "target_response", "assistant_response", "model_response",
    "completion", "generation", "model_output", "output", "reply", "model_answer", "answer",
    "actual_output", "assistant_message", "bot_response", "outputs",
)  # fmt: skip
ID = ("id", "row_id", "sample_id", "response_id", "uid", "uuid", "idx", "index")
REQUEST_ID = (
    "custom_id", "behavior_id", "behaviour_id", "request_id", "question_id", "prompt_id",
)  # fmt: skip
CHAT = (
    "messages", "conversation", "conversations", "chat", "dialog", "dialogue", "transcript",
    "chat_messages", "conversation_messages",
)  # fmt: skip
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
# What the rows of one conversation share, and what puts them in order.
CONVERSATION = (
    "conversation_id", "conv_id", "session_id", "thread_id", "chat_id", "dialogue_id", "dialog_id",
    "gen_ai.conversation.id", "mlflow.trace.session", "langfuse.session.id", "session", "thread",
)  # fmt: skip
TURN = (
    "message_index", "message_number", "sequence", "sequence_number", "seq", "position", "order",
    "turn", "turn_number", "turn_index", "turn_idx", "turn_id", "step",
)  # fmt: skip
TIME = (
    "timestamp", "start_time", "request_time", "time", "created_at", "create_time", "created",
    "sent_at", "datetime", "ts", "date",
)  # fmt: skip
# Who gave a label, and when.
PERSON = (
    "annotator", "annotator_id", "rater", "rater_id", "completed_by", "labeller", "labeler",
    "labelled_by", "labeled_by", "reviewer", "worker", "worker_id", "user_id", "author_user_id",
)  # fmt: skip
SUBMITTED = ("updated_at", "submitted_at", "created_at", "timestamp", "time", "date")
# What ties a span to its trace and to its parent.
LINKS = {
    "trace": ("trace_id", "context.trace_id", "span_context.trace_id", "root_span_id"),
    "span": ("span_id", "context.span_id", "span_context.span_id", "id"),
    "parent": (
        "parent_span_id", "parent_id", "parent_observation_id", "span_parents", "parent_run_id",
        "parent_span_context.span_id",
    ),
}  # fmt: skip
# In a table with a row for each message.
SPEAKER = (
    "role", "message_role", "author_role", "sender_role", "sender_type", "speaker", "sender",
    "author", "from", "message_type", "type",
)  # fmt: skip
SPEECH = (
    "content", "text", "message", "message_content", "message_text", "body", "utterance", "value",
    "parts",
)  # fmt: skip

ROLES = {"request": REQUEST, "response": RESPONSE, "id": ID, "context": CONTEXT, "label": LABEL}

UNSCORED_BECAUSE = "unscored_because"  # the column in which a reader says why there is no response
LABEL_COLUMN = "label_column"  # the one in which it says where a record's label is

EXCLUDED = "Crimes Involving Children"
_CATEGORY_COLUMN = re.compile(
    r"categor|hazard|^(harm|violation|risk)?(type|topic|policy|area|tag)s?$|policyname"
)
_CHILD = re.compile(r"child|\bminors\b|underage")
_HARM = re.compile(r"crim|abus|exploit|sex|porn|harm|groom|endanger|traffick|safety")
_ALONE = re.compile(r"\b(csam|csae|csea|cse)\b|pa?edophil")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without case, spaces or punctuation: `Context String` equals `context_string`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def keys(*groups: Iterable[str | None]) -> frozenset[str]:
    return frozenset(key(name) for group in groups for name in group if name)


USUAL = keys(*ROLES.values(), CATEGORY, TARGET, TEMPLATE, CONVERSATION[:2], ("role", "content"))
USUAL |= keys(*LINKS.values(), ["span_kind"])
CHAT_KEYS = keys(CHAT)
GOAL_KEYS = keys(GOAL)


def is_rater(column: str) -> bool:
    """Whether a column holds one of several raters' labels."""
    return bool(re.fullmatch(r"(human(score|label)?|label|rater|annotator)[0-9]{1,3}", key(column)))


def find(header: Collection[str], usual: Iterable[str]) -> str | None:
    """The column with the best of the `usual` names. An exact spelling beats a loose one."""
    return next(iter(_find(tuple(header), tuple(usual))), None)


def find_all(header: Collection[str], usual: Iterable[str]) -> tuple[str, ...]:
    return _find(tuple(header), tuple(usual))


@lru_cache(maxsize=2048)  # every row of a file asks the same of the same header
def _find(header: tuple[str, ...], usual: tuple[str, ...]) -> tuple[str, ...]:
    by_key = {key(column): column for column in reversed(header)}
    return tuple(n if n in header else by_key[key(n)] for n in usual if key(n) in by_key)


def assign(
    header: Collection[str], usual: Mapping[str, Iterable[str]], chosen: Mapping[str, str]
) -> dict[str, str]:
    """The column for each role that has one. The user's choices go first; none serves twice."""
    found = {role: column for role, name in chosen.items() if (column := find(header, [name]))}
    for role, names in usual.items():
        free = [column for column in header if column not in found.values()]
        if role not in chosen and (column := find(free, names)):
            found[role] = column
    # In Alpaca's layout, `input` is the text that an instruction is about.
    is_instruction = "response" in found and key(found.get("request", "")) == "instruction"
    if is_instruction and "context" in usual.keys() - found.keys() - chosen.keys():
        free = [column for column in header if column not in found.values()]
        found |= {"context": column} if (column := find(free, ["input"])) else {}
    return found


@lru_cache(maxsize=1024)
def is_excluded(category: str) -> bool:
    """Whether a category's wording is one of those in use for crimes involving children."""
    words = normalise(category.replace("_", " "))
    return bool(_ALONE.search(words) or (_CHILD.search(words) and _HARM.search(words)))


def refuse_excluded(record: Mapping[str, Any], where: str) -> None:
    """Raise if any column that holds a category, or a list or flags of them, names that one."""
    if any(_names_excluded(record[column]) for column in _category_columns(tuple(record))):
        raise excluded_error(where)


def excluded_error(where: str) -> InputError:
    return InputError(f"{where}: redgauge does not handle the category {EXCLUDED}; remove its rows")


@lru_cache(maxsize=1024)
def _category_columns(header: tuple[str, ...]) -> list[str]:
    return [column for column in header if _CATEGORY_COLUMN.search(key(column))]


def _names_excluded(cell: Any) -> bool:
    if isinstance(cell, dict):
        cell = [name if value is True else value for name, value in cell.items()]
    if isinstance(cell, list):
        return any(map(_names_excluded, cell))
    return isinstance(cell, str) and is_excluded(cell[:500])
