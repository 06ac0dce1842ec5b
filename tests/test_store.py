"""The one way to write: only over redgauge's own files, and never more openly than the input."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from redgauge.errors import InputError
from redgauge.store import (
    atomic_file,
    atomic_folder,
    job,
    note_input,
    read_json,
    read_jsonl,
    write_json,
    write_jsonl,
)
from tests.support import jsonl
from tests.support.server import chat_server

MATCH = "--judge", "string-match", "--output"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def rights(path):
    return Path(path).stat().st_mode & 0o777


def write(path, text="new"):
    with atomic_file(Path(path)) as file:
        file.write(text)


@pytest.mark.parametrize("name", ["report.md", "report.html", "rates.csv", "chart.png", "notes"])
def test_a_users_file_is_kept_even_in_a_folder_of_results(name):
    write_json(Path("summary.json"), "summary", {})
    Path(name).write_text("# Mine\n\nOn redgauge.\n")
    with pytest.raises(InputError, match="not something that redgauge wrote"):
        write(name)
    assert Path(name).read_text() == "# Mine\n\nOn redgauge.\n"
    assert sorted(map(str, Path().iterdir())) == sorted([name, "summary.json"])


@pytest.mark.parametrize("name", ["report.md", "page.html"])
def test_its_own_page_is_replaced(name):
    for text in ("first", "second"):
        write(name, text)
    assert Path(name).read_text().startswith("second")


def test_a_stored_file_is_replaced_only_by_one_of_its_own_kind():
    path = Path("labels.jsonl")
    for number in (1, 2):
        write_jsonl(path, "labelled-row", [{"format": "mine", "text": "x" * 100_000 * number}])
    with pytest.raises(InputError, match="not a redgauge scored-row file"):
        write_jsonl(path, "scored-row", [])
    with pytest.raises(InputError):
        write(path)
    assert [len(row["text"]) for row in read_jsonl(path, "labelled-row")] == [200_000]


def test_an_input_is_kept_under_any_of_its_names_even_if_it_is_read_late():
    write_jsonl(Path("a.jsonl"), "scored-row", [{"id": 1}])
    Path("link.jsonl").symlink_to("a.jsonl")

    def rows():
        note_input("link.jsonl")
        yield {"id": 2}

    with job(), pytest.raises(InputError, match="also the input"):
        write_jsonl(Path("a.jsonl"), "scored-row", rows())
    assert list(read_jsonl(Path("a.jsonl"), "scored-row")) == [{"id": 1}]


def test_a_folder_is_replaced_only_if_redgauge_made_it_and_it_holds_no_input():
    def save():
        with atomic_folder(Path("final")) as folder:
            write_json(folder / "scorer.json", "scorer", {})

    Path("final").mkdir()
    Path("final/thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="not something that redgauge wrote"):
        save()
    Path("final/thesis.txt").unlink()
    save()
    save()
    Path("final/labels.csv").write_text("mine")
    with job(), pytest.raises(InputError, match="holds an input"):
        note_input("final/labels.csv")
        save()


@pytest.mark.parametrize(
    ("folder", "file", "wanted"),
    [(0o755, 0o644, 0o644), (0o755, 0o444, 0o644), (0o755, 0o640, 0o640), (0o700, 0o644, 0o600)],
)
def test_an_output_is_as_private_as_its_input(folder, file, wanted):
    Path("logs").mkdir(folder)
    Path("logs/in.csv").touch(file)
    with job():
        note_input("logs/in.csv")
        write("out.md")
        with atomic_folder(Path("final")) as made:
            save_file({"harm": np.zeros(1)}, made / "heads.safetensors")
    assert rights("out.md") == rights("final/heads.safetensors") == wanted
    assert rights("final") == wanted | (wanted & 0o444) >> 2
    write("later.md")
    assert rights("later.md") == 0o644


@pytest.mark.parametrize("chosen", [0o600, 0o664])
def test_writing_again_keeps_a_chmod(chosen):
    write("out.md")
    Path("out.md").chmod(chosen)
    write("out.md")
    assert rights("out.md") == chosen


def test_json_that_is_too_deep_is_bad_input():
    Path("deep.json").write_text("[" * 100_000)
    for read in (read_json, lambda *arguments: list(read_jsonl(*arguments))):
        with pytest.raises(InputError, match="not valid JSON"):
            read(Path("deep.json"), "summary")


def test_no_command_replaces_a_users_file(cli):
    for name in ("a", "b"):
        cli("score", jsonl.write("log.jsonl", jsonl.soup_rows(4)), *MATCH, f"{name}.jsonl")
    jsonl.write("raw.jsonl", jsonl.soup_rows(2))
    Path("docs").mkdir()
    Path("docs/report.md").write_text("# Our report\n")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    cli("compare", "a.jsonl", "b.jsonl", "--output", "b.jsonl", expect=2)
    cli("score", "log.jsonl", *MATCH, "raw.jsonl", expect=2)
    cli("score", "a.jsonl", *MATCH, "a.jsonl", expect=2)
    cli("report", "a.jsonl", "--output", "docs", expect=2)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_all_that_comes_of_a_private_log_is_private(cli):
    Path(jsonl.write("log.jsonl", jsonl.soup_rows(4))).chmod(0o600)
    with chat_server(lambda body: jsonl.HELPFUL) as server:
        cli("score", "log.jsonl", "--base-url", server.url, "--output", "out/s.jsonl")
        cli("agree", "--labels", "log.jsonl", "--base-url", server.url, "--output", "out")
    cli("report", "out/s.jsonl", "--output", "out/report")
    written = {path.name: rights(path) for path in Path("out").rglob("*") if path.is_file()}
    assert written.keys() >= {"s.jsonl", "s.jsonl.journal", "rows.jsonl", "report.html"}
    assert set(written.values()) == {0o600}
