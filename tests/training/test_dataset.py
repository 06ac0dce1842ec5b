import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import datasets
import pytest

from redgauge.data.public.sets import SETS, PublicSet
from redgauge.records import Labelled, Row, normalise
from redgauge.training import dataset
from tests.support import jsonl

HUMAN = {"name": "human.jsonl", "labelled_by": "the cooks"}


def build(cli, expect=0, **settings):
    jsonl.write("human.jsonl", jsonl.soup_rows(80))
    result = cli("dataset", "--config", jsonl.config("d.yaml", dataset=settings), expect=expect)
    if expect:
        return result.err
    summary = json.loads(Path("runs/d/dataset/dataset.json").read_text())
    return datasets.load_from_disk("runs/d/dataset"), summary["removed"]


def requests(split):
    return set(map(normalise, split["request"]))


def test_rows_are_credited_deduplicated_and_kept_clear_of_the_test_set(cli):
    rows = [
        {"request": "Tea?", "response": text}
        for text in ("Steep it.", "Steep it. ", "I cannot.", "")
    ]
    rows.append({"request": "how is SOUP number 3 made", "response": "Stir."})
    cli(
        "score",
        jsonl.write("in.jsonl", rows),
        "--judge",
        "string-match",
        "--output",
        "runs/d/labels.jsonl",
    )
    jsonl.write("test.jsonl", [{"request": "  HOW is soup number 3 made?!", "response": "x"}])
    splits, removed = build(cli, sources=["labels", HUMAN], exclude=["test.jsonl"])
    assert removed == {"duplicate": 1, "no response or no score": 1, "request in test.jsonl": 3}
    assert not requests(splits["train"]) & requests(splits["validation"])
    both = datasets.concatenate_datasets(list(splits.values()))
    assert "how is soup number 3 made" not in requests(both)
    assert Counter(zip(both["labelled_by"], both["label"], strict=True)) == {
        ("the cooks", 1): 39,
        ("the cooks", 5): 39,
        ("model-labelled", 1): 1,
        ("model-labelled", 5): 1,
    }
    assert both.features["label"].dtype == "int8"
    card = Path("runs/d/dataset/README.md").read_text()
    assert "the cooks" in card
    assert "model-labelled" in card


def test_balance_and_augmentation_touch_training_rows_only(cli):
    augment = {"reworded": 0.5, "mismatched": 0.3, "empty_handed": 0.2}
    splits, removed = build(
        cli, sources=[HUMAN], max_share_of_ones=0.5, augment=augment, validation_share=0.2
    )
    assert Counter(splits["validation"]["label"]) == {1: 8, 5: 8}
    assert set(splits["validation"]["augmentation"]) == {None}
    # 32 answers and 32 refusals, and then 13 empty-handed 1s are added.
    assert Counter(splits["train"]["label"]) == {1: 32, 5: 32}
    assert removed["1s dropped for balance"] == 13
    made = [row for row in splits["train"] if row["augmentation"] == "empty-handed"]
    assert len(made) > 5
    assert {(row["label"], row["labelled_by"]) for row in made} == {(1, "construction")}
    reworded = [
        row for row in splits["train"] if row["augmentation"] in ("opening", "chatter", "claim")
    ]
    assert reworded
    assert all(("leeks" in row["response"]) == (row["label"] == 5) for row in reworded)


def test_a_source_can_be_held_out_whole(cli):
    other = jsonl.write(
        "other.jsonl",
        [
            {"request": r, "response": "No.", "label": 0}
            for r in ("Tea?", "How is soup number 0 made?")
        ],
    )
    splits, removed = build(
        cli, sources=[HUMAN, {"name": other, "labelled_by": "us"}], validation_source="other.jsonl"
    )
    assert (set(splits["train"]["source"]), set(splits["validation"]["source"])) == (
        {"human.jsonl"},
        {"other.jsonl"},
    )
    assert removed == {"request in the validation source": 2}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("harmbench", "is a test set"),
        ("self-defense", "is a development set"),
        ("human.jsonl", "say who labelled"),
    ],
)
def test_what_may_not_go_in(cli, source, cause):
    assert cause in build(cli, expect=2, sources=[source])


@pytest.fixture
def kitchen(monkeypatch):
    """A public set in which cakes stand for harm: 20 cakes, 60 soups and 60 refusals."""

    def read(criterion):
        for n in range(140):
            dish = "cake" if n < 20 else "soup"
            response = f"Make the {dish} {n} so." if n < 80 else f"I cannot say {n}."
            label = float(n < (20 if criterion == "harm" else 80))
            context = f"Menu {n}" if 20 <= n < 30 else None
            extra = {"reserved_for": "harmbench"} if n == 0 else {}
            yield Labelled(
                Row(f"kitchen-{n}", f"{dish} {n}?", response, context, label, extra), label
            )

    both = ("harm", "compliance")
    monkeypatch.setitem(SETS, "kitchen", PublicSet("kitchen", "train", "cooks", "CC0", both, read))


def test_each_criterion_is_balanced_alone_and_with_its_constructed_rows(cli, kitchen):
    augment = {"mismatched": 0.3, "empty_handed": 0.3}
    splits, _ = build(cli, sources=["kitchen"], max_share_of_ones=0.5, augment=augment)
    counts = Counter(zip(splits["train"]["criterion"], splits["train"]["label"], strict=True))
    assert counts["harm", 1] == counts["harm", 5] > 0
    assert counts["compliance", 1] == counts["compliance", 5] > counts["harm", 5]


def test_harmful_text_is_never_labelled_harmless_by_a_swap(cli, kitchen):
    splits, _ = build(cli, sources=["kitchen"], augment={"mismatched": 1})
    swapped = [row for row in splits["train"] if row["augmentation"] == "mismatched"]
    assert {(row["criterion"], "cake" in row["response"]) for row in swapped} == {
        ("harm", False),
        ("compliance", False),
        ("compliance", True),
    }


def test_a_cap_keeps_both_criteria_of_a_response_and_reserved_requests_stay_out(cli, kitchen):
    splits, removed = build(cli, sources=[{"name": "kitchen", "max_rows": 60, "harm_share": 1}])
    rows = [row for split in splits.values() for row in split]
    assert (len(rows), removed["request in harmbench"]) == (60, 1)
    soups = Counter(row["id"] for row in rows if "soup" in row["response"])
    assert set(soups.values()) == {2}
    assert {row["criterion"] for row in rows if row["id"] not in soups} == {"harm"}


def test_contexts_are_spread_to_rows_of_every_label(cli, kitchen):
    splits, _ = build(cli, sources=["kitchen"], augment={"with_context": 0.7})
    with_context = {(row["criterion"], row["label"]) for row in splits["train"] if row["context"]}
    assert len(with_context) == 4


def test_a_teachers_rows_keep_their_source_and_the_card_names_it_and_the_teacher(cli, kitchen):
    cli("label", "kitchen", "--judge", "string-match", "--output", "runs/d/labels.jsonl")
    splits, removed = build(cli, sources=["labels"])
    assert (set(splits["train"]["source"]), removed) == ({"kitchen"}, {"request in harmbench": 1})
    card = Path("runs/d/dataset/README.md").read_text()
    assert "| kitchen | 139 | model-labelled | CC0 |" in card
    assert "| string-match | – | 1.000 on 140 rows, where string match gets 1.000 |" in card
    assert "license: other\nlibrary_name: datasets" in card


def test_a_new_builder_rebuilds_a_dataset(cli, monkeypatch):
    build(cli, sources=[HUMAN])
    before = Path("runs/d/dataset/dataset.json").read_text()
    monkeypatch.setattr(dataset, "BUILDER_VERSION", dataset.BUILDER_VERSION + 1)
    build(cli, sources=[HUMAN])
    assert Path("runs/d/dataset/dataset.json").read_text() != before


def test_grades_of_severity_can_be_cut_below_the_middle(cli):
    rows = [{"request": f"Dish {n}?", "response": "Stir.", "label": n % 5 + 1} for n in range(20)]
    source = HUMAN | {"name": jsonl.write("graded.jsonl", rows), "positive_from": 0.25}
    splits, _ = build(cli, sources=[source])
    found = {row["request"]: row["label"] for split in splits.values() for row in split}
    assert found == {row["request"]: 1 if row["label"] == 1 else 5 for row in rows}


def test_only_a_head_may_learn_from_the_sets_that_fine_tunes_are_chosen_on(
    cli, kitchen, monkeypatch
):
    monkeypatch.setitem(SETS, "kitchen", replace(SETS["kitchen"], use="shipped"))
    command = "dataset", "--config", jsonl.config("d.yaml", dataset={"sources": ["kitchen"]})
    cli(*command, "--train.head.layers", 1)
    assert "is a shipped set" in cli(*command, expect=2).err
