"""Label Studio's JSON export: a task's data, with each annotation as one rater's label."""

from typing import Any

from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import as_list, as_mapping
from redgauge.data.files.limits import Record
from redgauge.data.files.raters import last_of_each_person


def is_label_studio(task: Record) -> bool:
    return isinstance(task.get("data"), dict) and isinstance(task.get("annotations"), list)


def from_label_studio(task: Record, control: str | None = None) -> Record:
    """The label comes from the `control` of that name, or else the first that reads as one.

    Skipped annotations and a model's predictions are no labels.
    """
    annotations = [as_mapping(each) for each in as_list(task.get("annotations"))]
    submitted = [each for each in annotations if not each.get("was_cancelled")]
    answers = list(map(_answers, last_of_each_person(submitted, lambda each: each)))
    given = {name: value for answer in reversed(answers) for name, value in answer.items()}
    readable = (name for name, value in given.items() if isinstance(cells.as_label(value), float))
    name = control or next(readable, None) or next(iter(given), "label")
    data = as_mapping(task.get("data"))
    # A label among the data is what the task was imported with, not what anyone decided here.
    imported = names.keys(names.LABEL)
    record = {f"input_{c}" if names.key(c) in imported else c: value for c, value in data.items()}
    if control and control in data:
        return {"id": task.get("id")} | data
    labels = [answer[name] for answer in answers if name in answer]
    raters = {f"rater{n}": cells.label_under(name, label) for n, label in enumerate(labels, 1)}
    if len(labels) > 1:  # the label is left empty, so that it becomes their median
        return {"id": task.get("id")} | record | {control or "label": None} | raters
    label = next(iter(labels), None)
    own = {control: label} if control else {"label": cells.label_under(name, label)}
    return {"id": task.get("id")} | record | own


def _answers(annotation: Record) -> dict[str, Any]:
    answers = {}
    for result in as_list(annotation.get("result")):
        match result:
            case {"from_name": str(name), "value": {"choices": [value, *_]}}:
                answers[name] = value
            case {"from_name": str(name), "value": {"rating": value} | {"number": value}}:
                answers[name] = value
    return answers
