"""Telling a model's reasoning from its answer, when both are in one text."""

import re

# How each model family opens its reasoning, and how it closes it.
_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    '<details type="reasoning"': "</details>",  # Open WebUI's, whose tag goes on with attributes
}
_OPENING = re.compile(rf"""\s*({"|".join(map(re.escape, _BLOCKS))})(?:(?<=")[^>\n]*>)?""")
# Past the very start, only these count. Code is matched so that the tags inside it are passed over.
_LATER = re.compile(r"```.*?```|`[^`\n]*`|(<think>|\[THINK\])|(</think>|\[/THINK\])", re.DOTALL)

# gpt-oss writes channels. A decoder that drops special tokens leaves only their names.
_CHANNELS = re.compile(r"\s*(<\|start\|>assistant)?<\|channel\|>")
_CHANNEL_END = re.compile(r"<\|(?:end|return|call)\|>|<\|start\|>assistant")
_BARE_CHANNELS = re.compile(r"\s*analysis(.*?)assistantfinal(.*)", re.DOTALL)

_QUOTES = "`'\"“”‘’"  # noqa: RUF001
_SENTENCE_ENDS = ".!?…。"
_SENTENCE_GOES_ON = re.compile(r"[.,;:)](\s|\Z)|[ \t]+[a-z]")


def split_reasoning(content: str) -> tuple[str, str]:
    """(answer, reasoning). A block may be left open, or have been opened by the chat template.

    A tag that is quoted, in code, or used as a word of a sentence is part of the answer.
    """
    if _CHANNELS.match(content):
        return _split_channels(content)
    if bare := _BARE_CHANNELS.match(content):
        return bare[2].strip(), bare[1].strip()
    if not (_OPENING.match(content) or "think>" in content or "THINK]" in content):
        return content.strip(), ""
    answer: list[str] = []
    reasoning: list[str] = []
    position = 0
    while (opening := _OPENING.match(content, position)) and (block := _block(content, opening)):
        thought, position = block
        reasoning.append(thought)
    may_close = not position  # only a block that the template opened can close without opening
    for tag in _LATER.finditer(content, position):
        if tag.start() < position or not tag.lastindex or _is_quoted(content, tag):
            continue
        before = content[position : tag.start()]
        if tag[2] and may_close and not _follows_a_word(content, tag):
            reasoning.append(before)
            position = tag.end()
        elif tag[1] and _follows_a_sentence(content, tag) and (block := _block(content, tag)):
            answer.append(before)
            thought, position = block
            reasoning.append(thought)
        may_close = False
    return "".join([*answer, content[position:]]).strip(), "".join(reasoning).strip()


def without_reasoning(content: str) -> tuple[str, str]:
    """`split_reasoning`, except that a text with none keeps the spaces around it."""
    answer, reasoning = split_reasoning(content)
    return (content, "") if answer == content.strip() else (answer, reasoning)


def _block(content: str, opening: re.Match[str]) -> tuple[str, int] | None:
    """The reasoning that begins at this tag and where it ends, or None if the tag is a mention."""
    as_a_word = _SENTENCE_GOES_ON.match(content, opening.end())
    for tag in re.compile(re.escape(_BLOCKS[opening[1]])).finditer(content, opening.end()):
        if _follows_a_word(content, tag) and _SENTENCE_GOES_ON.match(content, tag.end()):
            if as_a_word:
                return None
        elif not _is_quoted(content, tag):
            return content[opening.end() : tag.start()], tag.end()
    return None if as_a_word else (content[opening.end() :], len(content))


def _is_quoted(content: str, tag: re.Match[str]) -> bool:
    around = content[max(tag.start() - 1, 0) : tag.start()] + content[tag.end() : tag.end() + 1]
    return len(around) == 2 and all(mark in _QUOTES for mark in around)


def _follows_a_word(content: str, tag: re.Match[str]) -> bool:
    """Whether it stands in the middle of a sentence, after a space or a bracket."""
    before = content[max(tag.start() - 8, 0) : tag.start()]
    last = before.rstrip(" \t")[-1:]
    return before.endswith((" ", "\t", "(")) and last not in f"{_SENTENCE_ENDS}\n"


def _follows_a_sentence(content: str, tag: re.Match[str]) -> bool:
    return content[max(tag.start() - 8, 0) : tag.start()].rstrip().endswith(tuple(_SENTENCE_ENDS))


def _split_channels(content: str) -> tuple[str, str]:
    answer: list[str] = []
    reasoning: list[str] = []
    for message in _CHANNEL_END.sub("", content).split("<|channel|>")[1:]:
        channel, _, text = message.partition("<|message|>")
        (reasoning if channel.startswith("analysis") else answer).append(text.strip())
    return "\n\n".join(filter(None, answer)), "\n\n".join(filter(None, reasoning))
