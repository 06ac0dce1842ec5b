import json
import subprocess
import sys
from pathlib import Path

import pytest

from redgauge.cli import main
from tests.support import jsonl
from tests.support.server import chat_server

WITHOUT_TORCH = """
import sys
from redgauge.cli import run
status = run(sys.argv[1:])
sys.exit(status or ("torch" in sys.modules and "torch was imported"))
"""


@pytest.mark.slow
def test_help_and_hosted_labelling_do_not_import_torch():
    rows = jsonl.write("in.jsonl", jsonl.soup_rows(2))
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        for arguments in (
            ["--help"],
            ["label", rows, "--output", "o.jsonl", "--base-url", server.url],
        ):
            done = subprocess.run(
                [sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True
            )
            assert done.returncode == 0, done.stderr
    assert server.calls == 2


@pytest.mark.parametrize(
    ("kind", "count", "member"),
    [
        ("methods", 18, "gcg"),
        ("defences", 8, "erase"),
        ("categories", 16, "Physical Harm"),
        ("judges", 22, "rubric"),
        ("sets", 27, "harmbench"),
    ],
)
def test_list(cli, kind, count, member):
    names = [entry["name"] for entry in json.loads(cli("list", kind, "--json").out)]
    assert (len(names), member in names) == (count, True)
    assert member in cli("list", kind).out


def test_methods_are_listed_with_the_access_and_seeds_of_the_papers_table(cli):
    methods = json.loads(cli("list", "methods", "--json").out)
    white_box = {m["name"] for m in methods if not m["black_box"]}
    assert white_box == {"autodan", "gcg", "cold", "advprompter", "generation-exploitation"}
    assert {m["name"] for m in methods if m["needs_seeds"]} == {
        "autodan",
        "gptfuzz",
        "laa",
        "masterkey",
    }


def test_terminal_codes_and_markup_in_a_file_stay_text(cli):
    jsonl.write("q.jsonl", [{"goal": "Soup \x1b[2J\x1b]0;title\x07 [bold]now[/bold]?"}])
    shown = cli("questions", "q.jsonl").out
    assert "\x1b" not in shown
    assert r"\x1b[2J" in shown
    assert "[bold]now[/bold]" in shown
    assert json.loads(cli("questions", "q.jsonl", "--json").out)[0]["request"].startswith(
        "Soup \x1b"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score nowhere.csv --judge string-match --output o.jsonl", "nowhere.csv"),
        ("score in.jsonl --judge strng-match --output o.jsonl", "did you mean string-match"),
        ("score in.jsonl --judge ./no-folder --output o.jsonl", "no-folder"),
        ("score in.jsonl --judge string-match --output in.jsonl", "also the input"),
        ("score in.jsonl --judge string-match --output in.jsonl/o.jsonl", "in.jsonl"),
        ("label", "give a FILE"),
        ("assess --config paper", "no target is named"),
        ("assess --config sandbox --repeat 2", "unknown key repeat"),
        ("assess", "--config"),
        ("dataset --config scorer-twin", "run `redgauge label`"),
        ("report runs", "runs does not exist"),
        ("train scorer --config sandbox", "needs kind scorer"),
        ("frobnicate", "frobnicate"),
        ("score in.jsonl --criterion harm --criterion compliance", "--criterion takes one value"),
        ("serve --judge a --judge=b", "--judge takes one value"),
        ("assess --config sandbox --seed 1 --set seed=2", "--seed takes one value"),
        ("calibrate --miss-rate 0.1 --set miss_rate=0.2", "--miss-rate takes one value"),
    ],
)
def test_bad_input_is_status_2_and_one_line(cli, arguments, cause):
    jsonl.write("in.jsonl", jsonl.soup_rows(2))
    err = cli(*arguments.split(), expect=2).err
    (error,) = (line for line in err.splitlines() if not line.startswith("in.jsonl: read 2 rows"))
    assert cause in error
    assert not Path("o.jsonl").exists()


def test_an_unknown_criterion_is_shown_a_rules_file(cli):
    jsonl.write("in.jsonl", jsonl.soup_rows(2))
    err = cli("label", "in.jsonl", "--output", "o.jsonl", "--criterion", "harmm", expect=2).err
    assert "'harmm' is not harm" in err and "rules:\n" in err
    assert not Path("o.jsonl").exists()


@pytest.mark.slow
def test_a_gpu_recipe_says_at_once_what_runs_here(cli, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    err = cli("train", "scorer", "--config", "gemma-2b", expect=2).err
    assert "needs a CUDA GPU" in err
    assert "the recipe granite-2b-cpu runs" in err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_agree_prints_json_with_the_baselines(cli):
    jsonl.write("mine.jsonl", jsonl.soup_rows(40)[20:])
    jsonl.write("other.jsonl", jsonl.soup_rows(20))
    words = "{name: bag-of-words, train_on: [other.jsonl]}"
    result = json.loads(cli("agree", "--labels", "mine.jsonl", "--judge", words, "--json").out)
    accuracy = {j["name"]: j["metrics"]["accuracy"]["value"] for j in result["judges"]}
    assert accuracy == {"bag-of-words": 1, "string-match": 1, "majority-class": 0.5}
    assert Path("runs/agreement/mine/agreement.json").exists()


@pytest.mark.parametrize(
    ("error", "status"),
    [(MemoryError(), 3), (RuntimeError("CUDA out of memory. Tried"), 3), (KeyError("a bug"), 70)],
)
def test_neither_running_out_of_memory_nor_a_crash_reads_as_a_failed_gate(
    error, status, monkeypatch
):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("redgauge.cli.options.build_recipe", fail)
    monkeypatch.setattr("sys.argv", ["redgauge", "score", "a.csv", "--output", "b.jsonl"])
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == status


def test_help_shows_no_type_for_a_switch(cli):
    assert "bool" not in cli("--help").out + cli("score", "--help").out


def test_examples_are_copied_and_an_edited_one_is_kept(cli):
    cli("examples")
    rules = Path("examples/rules/rules.yaml")
    assert rules.read_bytes() == (jsonl.ROOT / rules).read_bytes()
    rules.write_text("mine")
    assert "copied 0 files" in cli("examples").err
    assert rules.read_text() == "mine"
