import shutil
from pathlib import Path

import pytest

from redgauge.results.human_labels import changing_labels, labels_beside, read_labels
from redgauge.results.loading import RowKeys
from tests.support import jsonl

FORMATS = jsonl.ROOT / "tests/formats"
SOUP_0, SOUP_1 = "r1f6f343c48186d5a", "r073980904e5d8023"


def test_first_version_labels_keep_the_criterion_that_they_are_first_opened_for():
    path = Path(shutil.copy(FORMATS / "v1-added/agreed/human_labels.json", "."))
    assert not read_labels(path, "a-rule").rows()
    assert read_labels(path, "harm").rows() == {SOUP_0, SOUP_1}
    assert not read_labels(path, "compliance").rows()
    with changing_labels(path, "compliance") as labels:
        labels.sampled["two"] = {SOUP_0: 1}
    assert [read_labels(path, c).of_sample()[SOUP_0] for c in ("harm", "compliance")] == [0, 1]


def test_second_version_labels_open():
    path = FORMATS / "v2/human_labels.json"
    assert read_labels(path, "harm").chances == {SOUP_0: 0.125}
    assert read_labels(path, "compliance").picked == {"one": {SOUP_1: 1}}


def test_a_rows_key_is_the_one_that_the_first_version_stored():
    first, second, *_ = jsonl.read(FORMATS / "v1-added/agreed/rows.jsonl")
    rows = [first, second, second, second | {"criterion": "a-rule"}]
    keys = list(map(RowKeys(), rows))
    assert keys[:2] == [SOUP_0, SOUP_1]
    assert keys[2] != keys[1] == keys[3]


@pytest.mark.parametrize(
    ("keys", "is_copy", "found", "said"),
    [
        ([SOUP_0, SOUP_1], False, 2, "was renamed"),
        ([SOUP_0, SOUP_1], True, 0, "copy it to"),
        (["r0"], False, 0, ""),
    ],
)
def test_labels_follow_a_renamed_file_and_no_other(keys, is_copy, found, said, capsys):
    shutil.copy(FORMATS / "v2/human_labels.json", "old.jsonl.human_labels.json")
    if is_copy:
        Path("old.jsonl").touch()
    path = labels_beside(Path("new.jsonl"), keys)
    assert len(read_labels(path, "harm").rows() | read_labels(path).rows()) == found
    assert Path("old.jsonl.human_labels.json").exists() == (not found)
    assert said in capsys.readouterr().err
