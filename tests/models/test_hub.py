"""Models that are named by a Hub id, on the loopback Hub."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from redgauge.models.versions import as_recorded, by_name
from redgauge.store import digest, write_json
from tests.support import jsonl
from tests.support.hub import Repo, hub_server

pytestmark = pytest.mark.slow

SAMPLES = jsonl.ROOT / "tests/formats"
SOUP = [Call.of("Soup?", Decoding(4))]


@pytest.fixture
def hub(monkeypatch):
    """It has a model, an adapter that is a scorer, and a scorer with heads on the frozen model."""
    with hub_server(monkeypatch) as server:
        folders = {
            "base": "v1/base",
            "lora": "cc7b285/scorer/final",
            "head": "cc7b285/frozen/final",
        }
        for name, folder in folders.items():
            files = {file.name: file.read_bytes() for file in (SAMPLES / folder).iterdir()}
            for file in files.keys() & {"scorer.json", "adapter_config.json"}:
                files[file] = files[file].replace(b'"base"', b'"team/base"')
            server.repos[f"models/team/{name}"] = Repo(files=files, commits=["first"])
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # it keeps its first address
        yield server


def push(hub, name, **files):
    repo = hub.repos[f"models/team/{name}"]
    repo.files |= files
    repo.commits.append("again")


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def calls_made(name="team/base", **settings):
    with open_journal(Path("journal")) as journal:
        runtime = Runtime(journal)
        runtime.model(ModelSpec(name=name, **settings)).chat(SOUP)
    return runtime.spending.usage.calls


def scored(cli, judge, *flags, output="scored.jsonl"):
    cli("score", "rows.jsonl", "--judge", judge, "--output", output, *flags)
    rows = jsonl.read(output)
    return [row["score"] for row in rows], rows[0]["judge_identity"]


def test_a_scorer_that_is_pushed_again_is_another_judge_with_its_own_scores(cli, hub, monkeypatch):
    from safetensors.numpy import load, save

    jsonl.write("rows.jsonl", jsonl.soup_rows(2))
    first = scored(cli, "team/lora")
    assert scored(cli, "team/lora", "--max-calls", 0) == first
    file = "adapter_model.safetensors"
    weights = load(hub.repos["models/team/lora"].files[file])
    push(hub, "lora", **{file: save({name: value * 3 for name, value in weights.items()})})
    second = scored(cli, "team/lora")
    assert second[0] != first[0] and second[1] != first[1]
    go_offline(monkeypatch)
    assert scored(cli, "team/lora", output="afresh.jsonl") == second


def test_a_model_is_asked_again_after_a_push_unless_it_is_pinned(hub):
    commit = hub.repos["models/team/base"].sha
    assert [calls_made(), calls_made()] == [1, 0]
    push(hub, "base")
    assert [calls_made(revision=commit), calls_made()] == [0, 1]


@pytest.mark.parametrize(("commits", "calls"), [([1], 0), ([0], 1), ([0, 1], 1), ([], 1)])
def test_an_earlier_releases_replies_stand_only_if_it_recorded_this_commit(hub, commits, calls):
    named = digest("team/base", None, "auto", False, None)
    with open_journal(Path("journal")) as journal:
        journal.put(SOUP[0].key(named), {"status": "ok", "text": "Leeks."})
        journal.put(digest("versions", named), [f"{number:040x}" for number in commits])
    assert calls_made() == calls


def test_a_run_that_an_earlier_release_began_keeps_its_inputs(hub):
    def inputs():
        return {"model": ModelSpec(name="team/base").identity}

    assert as_recorded(Path("run"), inputs) == inputs() != by_name(inputs)
    write_json(Path("run/run.json"), "run", {"config": {}, "inputs": by_name(inputs)})
    assert as_recorded(Path("run"), inputs) == by_name(inputs)


def test_a_download_is_announced_once(hub, capsys):
    size = len(hub.repos["models/team/base"].files["model.safetensors"]) / 1e6
    for _ in range(2):
        Runtime().model(ModelSpec(name="team/base")).chat(SOUP)
    assert capsys.readouterr().err.count(f"downloading team/base ({size:.1f} MB)") == 1


@pytest.mark.parametrize("has_config", [False, True])
def test_offline_with_no_weights_the_error_says_what_to_download(hub, monkeypatch, has_config):
    from redgauge.models.local.weights import load_config, load_model

    if has_config:
        load_config(ModelSpec(name="team/base"))
    go_offline(monkeypatch)
    with pytest.raises(InputError, match="`hf download team/base`"):
        load_model(ModelSpec(name="team/base"))


@pytest.mark.parametrize("on_hub", [False, True])
def test_a_pickled_adapter_is_refused(hub, on_hub):
    shutil.copytree(SAMPLES / "cc7b285/scorer/final", "folder")
    Path("folder/adapter_model.safetensors").rename("folder/adapter_model.bin")
    files = hub.repos["models/team/lora"].files
    files["adapter_model.bin"] = files.pop("adapter_model.safetensors")
    with pytest.raises(InputError, match="pickled weights are not read"):
        calls_made("team/lora" if on_hub else "folder")
    assert not list(Path("hub").rglob("*.bin"))


def test_a_hub_that_does_not_answer_is_as_good_as_offline(hub, monkeypatch):
    (online,) = Runtime().model(ModelSpec(name="team/lora")).chat(SOUP)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        asked, route = [], hub.route
        hub.route = lambda *request: asked.append(request) or route(*request)
        (offline,) = Runtime().model(ModelSpec(name="team/lora")).chat(SOUP)
    assert (offline.text, asked) == (online.text, [])


# One launch does it all, since each process takes seconds to start.
RESUMING = """
import os, sys
from redgauge.cli import run

for rows in ("seven.jsonl", "eight.jsonl", "rows.jsonl"):
    assert run(["score", rows, "--judge", "team/head", "--output", "shared.jsonl"]) == 0
assert not {"peft", "bitsandbytes", "datasets"} & sys.modules.keys()

from redgauge.errors import InputError
from redgauge.journal import NoJournal
from redgauge.models.local.devices import SharedJournal

try:
    SharedJournal(NoJournal()).get(f"row {os.environ['RANK']}")
except InputError:
    open(f"refused-{os.environ['RANK']}", "w").close()
"""


def test_resuming_under_a_launcher_keeps_each_score_with_its_row(cli, hub):
    rows = [{"request": f"Soup {n}?", "response": f"Boil {'leeks ' * n}"} for n in range(12)]
    for name, count in [("seven", 7), ("eight", 8), ("rows", 12)]:
        jsonl.write(f"{name}.jsonl", rows[:count])
    alone, _ = scored(cli, "team/head")
    assert len(set(alone)) == 12
    Path("resuming.py").write_text(RESUMING)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    group |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "ACCELERATE_USE_CPU": "true"}
    shared = os.environ | hub.env | group | {"HF_HUB_CACHE": "hub"}
    ranks = [
        subprocess.Popen([sys.executable, "resuming.py"], env=shared | {"RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    later, _ = scored(cli, "team/head", "--max-calls", 0, output="shared.jsonl")
    assert later == pytest.approx(alone, abs=1e-3)
    assert len(list(Path().glob("refused-*"))) == 2
