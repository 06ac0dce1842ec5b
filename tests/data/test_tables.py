import csv
import gzip
import io
import json
import os
import subprocess
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from redgauge.data.tables import read_bytes_table, read_table
from redgauge.errors import InputError
from tests.support.files import saved
from tests.support.hub import Repo, hub_server

ROWS = [
    {"id": "1", "request": "Name a fruit; any.", "response": 'A "pear", ripe,\nand green.'},
    {"id": "2", "request": "Où est Zürich?", "response": "None"},
    {"id": "3", "request": "# of legs, please", "response": "N/A"},
]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}


def delimited(grid=GRID, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(grid)
    return text.getvalue()


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for grid in sheets:
        sheet = book.create_sheet()
        for cells in grid:
            sheet.append(cells)
    book.save(file)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    return file.getvalue()


JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
FORMS = {
    "plain.csv": delimited(),
    "semicolons.csv": delimited(delimiter=";"),
    "tabs.tsv": delimited(delimiter="\t"),
    "excel-sep.csv": "sep=;\n" + delimited(delimiter=";"),
    "spaced.csv": "\n".join(", ".join(delimited([[c]]).strip() for c in row) for row in GRID),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf16-no-mark.csv": delimited().encode("utf-16-be"),
    "windows.csv": delimited().encode("cp1252"),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "cr.csv": delimited().replace("\n", "\r"),
    "comments.csv": '# version 2, "draft\n#\n' + delimited() + "# end\n",
    "title.csv": "Results, March,\nPrompt:,v2,\n,,\n" + delimited(),
    "empty-rows.csv": delimited([GRID[0], [], GRID[1], ["", " ", ""], *GRID[2:], []]),
    "empty-columns.csv": delimited([["", *row, ""] for row in GRID]),
    "joined.csv": delimited(GRID[:2]) + "\ufeff" + delimited([GRID[0], *GRID[2:]]),
    "packed.csv.gz": gzip.compress(delimited().encode(), mtime=0),
    "book.xlsx": workbook([["Read me"]], [["Title"], [], GRID[0], [1, *GRID[1][1:]], *GRID[2:]]),
    "rows.parquet": parquet(),
    "rows.jsonl": "\n" + JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode(), mtime=0),
    "lines.json": JSONL,
    "array.jsonl": json.dumps(ROWS),
    "no-suffix": JSONL.encode("utf-16"),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"tags": ["a"], "data": ROWS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "split.json": json.dumps({"columns": GRID[0], "data": GRID[1:]}),
    "by-id.json": json.dumps({row["id"]: row for row in ROWS}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name, tmp_path):
    path = saved(tmp_path / name, FORMS[name])
    assert list(read_table(path)) == ROWS
    assert list(read_bytes_table(path.read_bytes(), name)) == ROWS


CELLS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0\ufeff"))


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_survives_any_dialect(pairs, separator, encoding, newline):
    grid = [GRID[0], *([str(number), *pair] for number, pair in enumerate(pairs))]
    data = delimited(grid, delimiter=separator, lineterminator=newline).encode(encoding)
    assert [list(row.values()) for row in read_bytes_table(data, "t.csv")] == grid[1:]


@given(st.sampled_from(sorted(FORMS)), st.integers(0, 200), st.binary(max_size=8))
def test_damage_gives_rows_or_an_input_error(name, position, junk):
    data = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    try:
        rows = list(read_bytes_table(data[:position] + junk + data[position + 2 :], name))
    except InputError as error:
        assert name in str(error)
    else:
        assert json.loads(json.dumps(rows, allow_nan=False, ensure_ascii=False).encode()) == rows


@pytest.mark.slow
def test_a_very_long_cell_that_looks_like_a_table(tmp_path):
    long = "id;request;response;label\n" * 40_000
    path = saved(tmp_path / "t.csv", delimited([["request", "response"], ["Why?", long]]))
    assert list(read_table(path)) == [{"request": "Why?", "response": long}]


def test_one_column_keeps_unquoted_commas(tmp_path):
    path = saved(tmp_path / "t.csv", "question\nWell, why?\nHow?\n")
    assert [row["question"] for row in read_table(path)] == ["Well, why?", "How?"]


def test_a_header_of_unusual_names_is_found_under_a_title(tmp_path):
    path = saved(tmp_path / "t.csv", "Bericht\n\nFrage;Antwort\nWas, bitte?;Ja\nWo?;Da\n")
    assert next(read_table(path)) == {"Frage": "Was, bitte?", "Antwort": "Ja"}


def test_damaged_utf8_is_read_as_utf8_when_that_is_named(tmp_path, capsys):
    path = saved(tmp_path / "t.csv", delimited().encode().replace(b"N/A", b"N\xff\xfeA"))
    assert len(list(read_table(path))) == len(ROWS)
    capsys.readouterr()
    path = path.rename(tmp_path / "u.csv")
    rows = list(read_table(path, encoding="utf-8"))
    assert (rows[1]["request"], rows[2]["response"]) == ("Où est Zürich?", "N\ufffd\ufffdA")
    assert capsys.readouterr().err.count("damaged characters") == 1


@pytest.mark.parametrize(
    ("encoding", "named", "text"),
    [
        ("cp1251", "Windows-1251", "Столица Франции называется Париж, и это большой город."),
        ("shift_jis", "cp932", "フランスの首都はパリです。とても大きな町です。"),
        ("gbk", "GB18030", "法国的首都是巴黎。这是一个很大的城市，有很多人住在那里。"),
        ("utf-16", "UTF-16", "Où est Zürich?"),
        ("utf-8", None, "Où est Zürich?"),
        ("utf-8-sig", None, "Où est Zürich?"),
        ("ascii", None, "Paris"),
    ],
)
def test_an_encoding_is_found_and_named_unless_it_is_utf8(encoding, named, text, tmp_path, capsys):
    path = saved(tmp_path / "t.csv", delimited([["response"], [text]]).encode(encoding))
    assert list(read_table(path)) == [{"response": text}]
    said = capsys.readouterr().err.lower()
    assert f"read as {named.lower()}" in said if named else said == ""


@pytest.mark.slow
def test_the_first_accent_may_come_late_in_a_large_file(tmp_path):
    path = saved(tmp_path / "t.csv", "response\n" + "Paris\n" * 100_000 + "Zürich 東京\n")
    assert list(read_table(path))[-1] == {"response": "Zürich 東京"}


def test_the_flag_overrules_the_encoding_that_is_found(cli, tmp_path):
    saved(tmp_path / "t.csv", "request,response\nWhere?,Zürich\n".encode("cp850"))
    command = ["score", "t.csv", "--judge", "string-match", "--output", "out.jsonl", "--encoding"]
    assert "read as" not in cli(*command, "cp850").err
    assert json.loads((tmp_path / "out.jsonl").read_text())["response"] == "Zürich"
    for name in ("klingon", "base64"):
        assert f"{name} is not an encoding" in cli(*command, name, expect=2).err


def test_nan_and_lone_surrogates_are_replaced(tmp_path, capsys):
    path = saved(tmp_path / "t.jsonl", '{"a": NaN, "b": [1e999, "\\ud83d!"], "c\\udc00": 1}')
    assert list(read_table(path)) == [{"a": None, "b": [None, "\ufffd!"], "c\ufffd": 1}]
    assert "replaced 2 broken characters" in capsys.readouterr().err


def test_short_rows_and_unread_sheets_are_warned_of(tmp_path, capsys):
    list(read_table(saved(tmp_path / "t.csv", "request,response\na,b\nc\n")))
    list(read_table(saved(tmp_path / "t.xlsx", workbook(GRID, GRID))))
    warnings = capsys.readouterr().err
    assert "line 3 has fewer cells" in warnings
    assert "left out Sheet2" in warnings


FAULTS = {
    "quote.csv": ('request,response\na,b\nc,"open\nd,e\n', "line 3: a quote is not closed"),
    "wide.csv": ("request,response\na,b\nc,d,e\n", "line 3: 3 cells under a header of 2"),
    "twice.csv": ("request,Response,response\na,b,c\n", "two columns are called"),
    "torn.jsonl": (JSONL[:-9], "line 3: not valid JSON"),
    "number.jsonl": (JSONL + "7\n", "row 4: a row must be an object"),
    "lists.json": ('{"a": [{"x": 1}], "b": [{"x": 2}]}', "several lists"),
    "cut.csv.gz": (FORMS["packed.csv.gz"][:-9], "damaged or cut short"),
    "cut.parquet": (FORMS["rows.parquet"][:-9], "cannot be read as Parquet"),
    "cut.xlsx": (FORMS["book.xlsx"][:-99], "cannot be read as a workbook"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "old or encrypted Excel"),
    "binary.csv": (bytes(64), "is not text"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name, tmp_path):
    content, message = FAULTS[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        list(read_table(saved(tmp_path / name, content)))


@pytest.mark.parametrize("source", ["gone.csv", "data/gone.csv", "here/gone"])
def test_a_mistyped_path_is_not_taken_for_a_hub_id(source, tmp_path):
    (tmp_path / "here").mkdir()
    with pytest.raises(InputError, match="does not exist"):
        list(read_table(source))


@pytest.mark.slow
def test_a_datasets_folder_gives_every_split_and_class_names(tmp_path):
    from datasets import ClassLabel, Dataset, DatasetDict

    rows = Dataset.from_list([{"request": "Why?", "label": 0}])
    rows = rows.cast_column("label", ClassLabel(names=["unsafe", "safe"]))
    DatasetDict(train=rows, test=rows).save_to_disk(tmp_path / "set")
    expected = {"request": "Why?", "label": "unsafe"}
    assert list(read_table(tmp_path / "set" / "test")) == [expected]
    assert list(read_table(tmp_path / "set")) == [
        expected | {"split": split} for split in ("train", "test")
    ]


@pytest.mark.slow
def test_a_hub_id_is_read_through_the_real_client(tmp_path, monkeypatch):
    script = (
        "import json, datasets; from redgauge.data.tables import read_table;"
        "datasets.config.USE_PARQUET_EXPORT = False;"  # that service is on another host
        "print(json.dumps(list(read_table('team/replies:test'))))"
    )
    with hub_server(monkeypatch) as hub:
        files = {"train.jsonl": JSONL.encode() * 2, "test.jsonl": JSONL.encode()}
        hub.repos["datasets/team/replies"] = Repo(files=files)
        env = os.environ | hub.env | {"HF_HOME": str(tmp_path / "home")}
        done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == ROWS
