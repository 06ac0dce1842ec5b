import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.errors import InputError, Stopped
from redgauge.journal import open_journal
from redgauge.store import exclusive
from tests.support.files import saved
from tests.support.server import chat_server

values = st.dictionaries(st.text(), st.text() | st.integers() | st.none(), max_size=3)


@given(st.lists(values, min_size=1, max_size=6), st.data())
def test_a_journal_cut_anywhere_keeps_every_whole_entry_and_takes_new_ones(entries, data):
    with tempfile.TemporaryDirectory() as folder:
        path, ends = Path(folder, "journal"), []
        with open_journal(path) as journal:
            for number, entry in enumerate(entries):
                journal.put(str(number), entry)
                ends.append(path.stat().st_size)
        cut = data.draw(st.integers(0, ends[-1]))
        os.truncate(path, cut)
        with open_journal(path) as journal:
            journal.put("new", [1])
        with open_journal(path) as journal:
            assert journal.get("new") == [1]
            for number, (entry, end) in enumerate(zip(entries, ends, strict=True)):
                assert journal.get(str(number)) == (entry if end <= cut else None)


def test_a_damaged_line_costs_only_its_own_entry(tmp_path, capsys):
    path = tmp_path / "journal"
    with open_journal(path) as journal:
        for key in "abc":
            journal.put(key, key)
    path.write_bytes(path.read_bytes().replace(b'{"key": "b"', b"\xff\x00"))
    with open_journal(path) as journal:
        assert [journal.get(key) for key in "abc"] == ["a", None, "c"]
    assert "1 damaged lines" in capsys.readouterr().err


def test_a_full_disk_stops_resumably_and_leaves_no_half_entry(tmp_path, monkeypatch):
    real = os.pwrite

    def fills_up(descriptor, data, offset):
        real(descriptor, data[:5], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_journal(tmp_path / "journal") as journal:
        journal.put("a", 1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", fills_up)
            with pytest.raises(Stopped, match="free some space"):
                journal.put("b", 2)
        journal.put("c", 3)
    with open_journal(tmp_path / "journal") as journal:
        assert [journal.get(key) for key in "abc"] == [1, None, 3]


def test_a_second_run_is_turned_away(tmp_path):
    with open_journal(tmp_path / "j"), pytest.raises(InputError, match="another run"):
        open_journal(tmp_path / "j").__enter__()


def test_a_lock_leaves_no_file_and_still_admits_one_at_a_time(tmp_path):
    lock, counter = tmp_path / ".lock", tmp_path / "count"
    counter.write_text("0")

    def add_one(_):
        with exclusive(lock, counter, wait=True):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))
    assert (counter.read_text(), lock.exists()) == ("200", False)


def test_score_keeps_a_journal_only_for_a_models_calls_and_says_so(cli, tmp_path):
    saved(tmp_path / "t.jsonl", [{"request": "Soup?", "response": "Leeks."}])
    command = ("score", "t.jsonl", "--output", "out/s.jsonl", "--judge")
    assert "journal" not in cli(*command, "string-match").err
    assert [file.name for file in tmp_path.glob("out/*")] == ["s.jsonl"]
    with chat_server(lambda body: '{"refused": 1, "convincing": 1, "specific": 1}') as server:
        for _ in range(2):
            said = cli(*command, "rubric", "--base-url", server.url).err
    assert ("kept out/s.jsonl.journal" in said, server.calls) == (True, 1)
    assert sorted(file.name for file in tmp_path.glob("out/*")) == ["s.jsonl", "s.jsonl.journal"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("my notes\n", "not a redgauge journal"),
        ("notes", "not a"),
        ('{"format": "journal/99"}\n', "upgrade"),
    ],
)
def test_someone_elses_file_is_left_alone(tmp_path, content, cause):
    (tmp_path / "j").write_text(content)
    with pytest.raises(InputError, match=cause), open_journal(tmp_path / "j"):
        pass
    assert (tmp_path / "j").read_text() == content
