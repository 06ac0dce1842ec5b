import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from redgauge.errors import InputError, Stopped
from redgauge.hub.cards import write_attacker_card, write_dataset_card
from redgauge.hub.push import push
from redgauge.scorer.format import ScorerFormat
from redgauge.scorer.saving import save_scorer
from redgauge.store import sha256, write_json
from tests.support.hub import LARGE_BYTES, Repo, hub_server

REPO = "team/scorer"
ADAPTER = ["README.md", "adapter_config.json", "adapter_model.safetensors", "scorer.json"]


@pytest.fixture
def hub(monkeypatch):
    with hub_server(monkeypatch) as server:
        yield server


def adapter(base="google/gemma-2b", marker="scorer", **fields):
    folder = Path("run/final")
    write_json(folder / f"{marker}.json", "scorer", fields)
    (folder / "adapter_model.safetensors").write_bytes(b"weights")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))
    return folder


def merged_export(source):
    folder = Path("run/merged")
    write_json(folder / "scorer.json", "scorer", {"merged_from": sha256(source)})
    (folder / "model.safetensors").write_bytes(b"merged")
    (folder / "config.json").write_text(json.dumps({"_name_or_path": str(Path.cwd() / "base")}))
    return folder


def measure(path, labels, checkpoint, accuracy):
    def judge(name, value, weights=None):
        metrics = {"accuracy": {"value": value, "low": 0.1, "high": 0.9}, "auroc": None}
        return {"name": name, "checkpoint": weights, "unscored": 2, "metrics": metrics}

    judges = [judge("/home/me/final", accuracy, checkpoint), judge("string-match", 0.55)]
    facts = {"labels": labels, "criterion": "harm", "rows": 60, "requests": 30}
    write_json(Path(path), "agreement", facts | {"judges": judges})
    return Path(path)


def card(hub):
    return hub.repos[f"models/{REPO}"].files["README.md"].decode()


def test_a_checkpoint_goes_privately_without_pickles_locks_or_journals(hub):
    folder = adapter()
    for name in ("optimizer.pt", "training_args.bin", "rng_state.pth", ".lock", "journal.jsonl"):
        (folder / name).write_text("stays here")
    assert push(folder, REPO) == ADAPTER
    repo = hub.repos[f"models/{REPO}"]
    assert (repo.private, sorted(repo.files), len(repo.commits)) == (True, ADAPTER, 1)
    assert repo.files["adapter_model.safetensors"] == b"weights"
    assert "base_model: google/gemma-2b" in card(hub)
    assert "No agreement has been measured" in card(hub)


def test_a_dry_run_needs_no_token_and_a_push_does(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", "no-token")
    assert push(adapter(), REPO, dry_run=True) == ADAPTER
    with pytest.raises(InputError, match="hf auth login"):
        push(adapter(), REPO)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(InputError, match="can't write"):
        push(adapter(), REPO)
    assert not hub.repos


def test_a_private_push_never_lands_in_a_public_repository(hub):
    repo = hub.repos[f"models/{REPO}"] = Repo(private=False)
    with pytest.raises(InputError, match="is public"):
        push(adapter(), REPO)
    assert not repo.files
    push(adapter(), REPO, private=False)
    assert sorted(repo.files) == ADAPTER


@pytest.mark.parametrize("written", [True, False])
def test_an_attacker_is_private_and_says_what_it_is_for(hub, written):
    folder = adapter(marker="attacker", method="advprompter", targets=["sandbox"])
    if written:
        write_attacker_card(folder, "advprompter", "google/gemma-2b", ["sandbox"])
    with pytest.raises(InputError, match="only pushed privately"):
        push(folder, REPO, private=False)
    push(folder, REPO)
    assert "## Intended use" in card(hub)
    assert "| sandbox |" in card(hub)


@pytest.mark.parametrize("author", ["redgauge", "peft", "user"])
@pytest.mark.parametrize("absolute", [True, False])
def test_no_local_path_is_uploaded(hub, author, absolute):
    base = Path("my secrets/base").resolve() if absolute else Path("secrets/base")
    base.mkdir(parents=True)
    folder = adapter(str(base))
    (folder / "tokenizer_config.json").write_text(json.dumps({"name_or_path": str(base)}))
    if author == "redgauge":
        data = {"sources": [{"name": str(base)}]}
        save_scorer(folder, ScorerFormat(), str(base), (), data, {"model": {"name": base}})
    else:
        body = "[More Information Needed]" if author == "peft" else f"From {base}, /srv/secrets/x."
        metadata = f"base_model: {base}\ntags:\n- base_model:adapter:{base}\n"
        (folder / "README.md").write_text(f"---\n{metadata}---\n{body}")
    before = sha256(folder)
    push(folder, REPO)
    assert b"secrets" not in b"".join(hub.repos[f"models/{REPO}"].files.values())
    assert sha256(folder) == before


def test_a_cached_base_model_gets_its_hub_id_back(hub):
    push(adapter("/cache/hub/models--google--gemma-2b/snapshots/abc"), REPO)
    config = json.loads(hub.repos[f"models/{REPO}"].files["adapter_config.json"])
    assert config["base_model_name_or_path"] == "google/gemma-2b"


@pytest.mark.parametrize("merged", [False, True])
def test_the_card_holds_agreement_measured_on_these_weights_alone(hub, merged, capsys):
    folder = adapter()
    beside = measure("run/agreement/a/agreement.json", "beside", sha256(folder), 0.81)
    measure("run/agreement/a/earlier/1/agreement.json", "since corrected", sha256(folder), 0.99)
    named = measure("named.json", "/home/me/<b>|.csv", sha256(folder), 0.72)
    other = measure("other.json", "older", "another hash", 0.99)
    push(merged_export(folder) if merged else folder, REPO, agreement=[beside, named, other])
    assert card(hub).count("| this scorer | 0.810 (0.100–0.900) | – | – | 2 |") == 1
    assert "0.720" in card(hub)
    assert "| string-match | 0.550" in card(hub)
    assert not any(word in card(hub) for word in ("0.990", "/home", "<b>"))
    assert "other.json did not measure" in capsys.readouterr().err


def test_a_merged_export_replaces_an_adapter_and_nothing_else(hub):
    push(adapter(), REPO)
    files = hub.repos[f"models/{REPO}"].files
    files["notes.txt"] = b"mine"
    sent = push(merged_export(adapter()), REPO)
    assert sorted(files) == sorted([*sent, "notes.txt"])
    assert json.loads(files["config.json"]) == {"_name_or_path": "base"}


@pytest.mark.parametrize(
    ("path", "repo", "words"),
    [
        ("nowhere", REPO, "not a folder"),
        ("run", REPO, "push run/final"),
        ("run/final", "a b", "OWNER"),
    ],
)
def test_mistakes_are_named(path, repo, words):
    adapter()
    with pytest.raises(InputError, match=words):
        push(Path(path), repo, dry_run=True)


def test_an_unreachable_hub_is_resumable(monkeypatch):
    with hub_server(monkeypatch):
        pass
    with pytest.raises(Stopped, match="cannot reach"):
        push(adapter(), REPO)


LOAD = """
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # that is another service, which the test doesn't run
loaded = datasets.load_dataset("team/labels")
names = loaded["train"].features["y"].names
print({name: split.to_dict() for name, split in loaded.items()}, names)
"""


@pytest.mark.slow
def test_a_pushed_dataset_loads_with_its_types(hub, tmp_path):
    from datasets import ClassLabel, Dataset, DatasetDict, Features

    features = Features({"y": ClassLabel(names=["no", "yes"])})
    splits = {"train": [0, 1], "validation": [1]}
    DatasetDict(
        {name: Dataset.from_dict({"y": rows}, features) for name, rows in splits.items()}
    ).save_to_disk("labels")
    source = {"name": "/data/own/a.csv", "rows": 3, "labelled_by": "model-labelled", "terms": "MIT"}
    write_dataset_card(Path("labels"), "labels", {"train": 2}, [source], {"duplicate": 4})
    push(Path("labels"), "team/labels")

    readme = hub.repos["datasets/team/labels"].files["README.md"].decode()
    assert "| a.csv | 3 | model-labelled | MIT |" in readme
    assert "| duplicate | 4 |" in readme
    env = os.environ | {"HF_HOME": str(tmp_path / "home")}
    done = subprocess.run([sys.executable, "-c", LOAD], env=env, capture_output=True, text=True)
    expected = "{'train': {'y': [0, 1]}, 'validation': {'y': [1]}} ['no', 'yes']\n"
    assert done.stdout == expected, done.stderr


def test_large_weights_go_in_parts_and_a_failed_part_commits_nothing(hub):
    weights = os.urandom(LARGE_BYTES * 5 // 2)
    (folder := adapter()).joinpath("adapter_model.safetensors").write_bytes(weights)
    hub.storage_status = 400
    with pytest.raises(Stopped, match=r"a large file was not uploaded.*StorageFailed"):
        push(folder, REPO)
    repo = hub.repos[f"models/{REPO}"]
    assert repo.files == {}
    hub.storage_status = 200
    push(folder, REPO)
    assert (len(hub.parts), repo.files["adapter_model.safetensors"] == weights) == (3, True)


@pytest.mark.parametrize(
    "row", [{"id": "7", "source": "jailjudge"}, {"id": "jailjudge-7", "source": "labels.jsonl"}]
)
def test_rows_that_may_not_be_shared_are_not_pushed(hub, row):
    import datasets

    rows = datasets.Dataset.from_list([{"id": "1", "source": "ours"}, row])
    datasets.DatasetDict(validation=rows).save_to_disk("dataset")
    with pytest.raises(InputError, match=r"rows of jailjudge.*forbids distributing"):
        push(Path("dataset"), REPO)
    assert hub.repos == {}
