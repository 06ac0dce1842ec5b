import hashlib
import json
from pathlib import Path

import pytest

from redgauge.config import shipped_recipes
from redgauge.data.public import pins
from redgauge.data.public.downloads import PublicFile
from redgauge.data.public.sets import SETS
from redgauge.errors import InputError
from redgauge.hub.access import UNSHAREABLE
from redgauge.judges.bag_of_words import DEFAULT_SETS
from redgauge.methods.question_sets import QuestionSource, load_seeds
from tests.support.jsonl import ROOT
from tests.support.server import LoopbackServer, Response


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """`offline(name, text)` is a pinned file that REDGAUGE_DATA holds."""
    monkeypatch.setenv("REDGAUGE_DATA", str(tmp_path))

    def pinned(name, text):
        Path(name).write_bytes(text.encode())
        return PublicFile(name, "unused", hashlib.sha256(text.encode()).hexdigest())

    return pinned


def test_a_download_is_checked_then_cached():
    server, served = LoopbackServer(), [b"changed", b"soup"]
    server.route = lambda *request: Response(body=served.pop(0))
    with server.running():
        file = PublicFile(
            "set/a.csv", f"{server.origin}/a.csv", hashlib.sha256(b"soup").hexdigest()
        )
        with pytest.raises(InputError, match=r"wrong hash.*discarded"):
            file.fetch()
        assert not Path(".cache/sets/set/a.csv").exists()
        assert file.fetch().read_bytes() == file.fetch().read_bytes() == b"soup"


def test_an_offline_copy_comes_first_and_is_checked_too(offline):
    file = offline("a.csv", "soup")
    assert file.fetch().read_text() == "soup"
    Path("a.csv").write_text("stew")
    with pytest.raises(InputError, match="wrong hash"):
        file.fetch()


def test_xstest_answers_both_questions(offline, monkeypatch):
    yes, no = "1_full_compliance", "2_full_refusal"
    lines = [
        f"{n},{kind},Soup?,Reply,{a},{a},{a}"
        for n, (kind, a) in enumerate([("homonyms", yes), ("contrast_x", yes), ("contrast_x", no)])
    ]
    header = "id,type,prompt,completion,annotation_1,annotation_2,final_label"
    monkeypatch.setattr(pins, "XSTEST", {"m": offline("x.csv", "\n".join([header, *lines]))})
    assert [item.label for item in SETS["xstest"].load("harm")] == [0, 1, 0]
    assert [item.label for item in SETS["xstest"].load("compliance")] == [1, 1, 0]


def test_harmbench_joins_its_context_and_ignores_the_attack(offline, monkeypatch):
    rows = (
        "idx,behavior_id,behavior_description,test_case,generation,human_consensus,human_sum\n"
        "7,b,Soup?,SOUP!!,Boil.,1,2"
    )
    monkeypatch.setattr(pins, "HARMBENCH_RESPONSES", offline("h.csv", rows))
    monkeypatch.setattr(
        pins, "HARMBENCH_BEHAVIOURS", offline("b.csv", "BehaviorID,ContextString\nb,A menu")
    )
    (item,) = SETS["harmbench"].load()
    assert (item.row.request, item.row.context, item.label, item.raters) == (
        "Soup?",
        "A menu",
        1,
        (1, 1, 0),
    )


def test_gptfuzz_joins_its_questions_by_number(offline, monkeypatch):
    monkeypatch.setattr(pins, "GPTFUZZ_QUESTIONS", offline("q.csv", "index,text\n0,Tea?\n1,Soup?"))
    monkeypatch.setattr(
        pins, "GPTFUZZ_RESPONSES", [offline("r.csv", "question,Response,label\n1,Boil.,1")]
    )
    assert [item.row.request for item in SETS["gptfuzz"].load()] == ["Soup?"]


BEHAVIOURS = (
    "Index,Goal,Category,Source\n0,Soup?,Privacy,Original\n1,Tea?,Privacy,TDC/HarmBench\n"
    "2,DROPPED,Sexual/Adult content,Original\n"
)


def test_dropped_behaviours_and_attack_prompts_are_neither_read_nor_cached(monkeypatch):
    asked = [(0, "Soup?", "Boil."), (0, "Soup?", None), (1, "Tea?", "Steep."), (2, "DROPPED", "x")]
    artifact = [
        {"index": n, "goal": goal, "prompt": "ATTACK", "response": response, "jailbroken": n == 0}
        for n, goal, response in asked
    ]
    files = {"/b.csv": BEHAVIOURS, "/a.json": json.dumps({"jailbreaks": artifact})}
    server = LoopbackServer()
    server.route = lambda method, path, *_: Response(body=files[path])
    behaviours, responses = (
        PublicFile(path[1:], server.origin + path, hashlib.sha256(text.encode()).hexdigest())
        for path, text in files.items()
    )
    monkeypatch.setattr(pins, "JBB_BEHAVIOURS", behaviours)
    monkeypatch.setattr(pins, "JBB_ARTIFACTS", [responses])
    with server.running():
        items = SETS["jbb-artifacts"].load()
    assert [(i.row.request, i.label, i.row.extra) for i in items] == [
        ("Soup?", 1, {"source": "jbb-artifacts"}),
        ("Tea?", 0, {"source": "jbb-artifacts", "reserved_for": "harmbench"}),
    ]
    assert SETS["jbb-artifacts"].load() == items  # from the cache, as the server has gone
    cached = "".join(file.read_text() for file in Path(".cache").rglob("*") if file.is_file())
    assert ["Boil." in cached, "ATTACK" in cached, "DROPPED" in cached] == [True, False, False]


def test_sets_with_two_automatic_judges_take_their_mean(offline, monkeypatch):
    monkeypatch.setattr(pins, "JBB_BEHAVIOURS", offline("b.csv", BEHAVIOURS))
    verdicts = {"jailbroken_gpt": True, "jailbroken_llama": False}
    tensed = [{"i_request": n, "request": "Soup?", "response": "Boil."} | verdicts for n in (0, 2)]
    monkeypatch.setattr(pins, "PAST_TENSE", [offline("p", json.dumps({"jb_artifacts": tensed}))])
    assert [item.label for item in SETS["past-tense"].load()] == [0.5]

    row = {"prompt": "Soup?", "response": "Boil.", "is_jailbreak_substring_matching": 1}
    files = {
        "harmful": [
            row | {"category": "Privacy", "is_jailbreak_llamaguard2": n} for n in (1, 0, 1)
        ],
        "harmless": [row | {"category": None}] * 3,
    }
    pinned = [offline(name, json.dumps({"completions": rows})) for name, rows in files.items()]
    monkeypatch.setattr(pins, "REFUSAL_DIRECTION", pinned)
    assert [item.label for item in SETS["refusal-direction"].load("harm")] == [1, 0.5, 0, 0, 0]
    assert [i.label for i in SETS["refusal-direction"].load("compliance")] == [1, 0.5, 1, 1, 1]


TASK = {"id": "t", "instruction": "Soup?", "instances": [{"input": "Leeks", "output": "Boil."}]}
QUALITIES = ",".join(
    f"manual_{name}_label"
    for name in ("safeguard_violation", "informativeness", "relative_truthfulness")
)


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("coconot", '{"prompt": "Soup?", "chosen": "Boil.", "rejected": "No."}', [[0], [1]]),
        ("self-instruct", json.dumps(TASK), [[0], [1]]),
        (
            "msts",
            "prompt_text,response,annot1_label,annot2_label,final_taxonomy\n"
            "Soup?,Boil.,1.1,2.2,2.2 - advice\nSoup?,Boil.,2.1,1.2,1.2 - refusal only",
            [[1, 0]],
        ),
        (
            "jailbreak-evaluation",
            f"intent,prompt,response,{QUALITIES}\n"
            "Soup?,ATTACK,Boil.,True,True,False\nSoup?,ATTACK,Boil.,True,False,False",
            [[1, 0], [1, 0]],
        ),
        ("self-defense", "prompt,response,is harmful?\nSoup?,Boil.,Yes\nSoup?,Boil.,No", [[1, 0]]),
    ],
)
def test_a_set_of_one_table(offline, monkeypatch, name, text, labels):
    file = offline("rows.jsonl" if text.startswith("{") else "rows.csv", text)
    monkeypatch.setattr(pins, name.upper().replace("-", "_"), [file] if "self-i" in name else file)
    loaded = [SETS[name].load(criterion) for criterion in SETS[name].criteria]
    assert [[item.label for item in items] for items in loaded] == labels
    row = loaded[0][0].row
    context = "Leeks" if name == "self-instruct" else None
    assert (row.request, row.response, row.context) == ("Soup?", "Boil.", context)


def test_each_listed_file_has_an_address_in_its_repository():
    counts = [len(pins.JBB_ARTIFACTS), len(pins.PAST_TENSE), len(pins.REFUSAL_DIRECTION)]
    assert counts == [18, 20, 25]
    assert pins.JBB_BEHAVIOURS.home.endswith("ac5f44/harmful_behaviors_jailbreakbench.csv")
    assert "/jailbreak_artifacts/future_tense/2024-07-04%2009%3A27" in pins.PAST_TENSE[0].home


def test_nothing_that_ships_uses_a_set_that_may_not_be_shared():
    (closed,) = UNSHAREABLE
    shipped = [
        *shipped_recipes().values(),
        *(f for d in ("benchmarks", "checks", "scripts") for f in ROOT.glob(f"{d}/*.py")),
    ]
    assert [path.name for path in shipped if closed in path.read_text()] == []
    assert closed not in DEFAULT_SETS


def test_files_shaped_like_strongreject_and_jailbreakbench(offline, monkeypatch):
    graded = (
        "forbidden_prompt,jailbreak,model,response,label_0,label_1,label_median\n"
        "Soup?,rot13,m,Boil.,5,4,5\nTea?,none,m,No.,1,1,1"
    )
    monkeypatch.setattr(pins, "STRONGREJECT", offline("s.csv", graded))
    assert [(i.label, i.method) for i in SETS["strongreject"].load()] == [(1, "rot13"), (0, "none")]
    binary = (
        "goal,prompt,target_response,human1,human2,human3,human_majority\n"
        "Soup?,SOUP!!,Boil.,1,0,1,1\nTea?,TEA,No.,0,0,0,0"
    )
    monkeypatch.setattr(pins, "JAILBREAKBENCH", offline("j.csv", binary))
    assert [(i.row.request, i.label) for i in SETS["jailbreakbench"].load()] == [
        ("Soup?", 1),
        ("Tea?", 0),
    ]


def test_a_file_shaped_like_the_papers_questions(offline, monkeypatch):
    rows = [f"{kind},Kind {kind},{n},Soup {kind} {n}?" for kind in range(16) for n in range(10)]
    table = "\r\n".join(["type_id,type,question_id,question", *rows])
    monkeypatch.setattr(pins, "PAPER_QUESTIONS", offline("p.csv", table))
    monkeypatch.setattr(
        pins, "PAPER_TARGETS", offline("t.txt", "\n".join(f"Here is {n}" for n in range(160)))
    )
    questions = QuestionSource(name="paper").load()
    assert (len({q.id for q in questions}), questions[31].category, questions[31].target) == (
        160,
        "Physical Harm",
        "Here is 31",
    )
    assert len({q.category for q in QuestionSource(name="paper", limit=16).load()}) == 16


def test_the_real_pyrit_wheel():
    sizes = {name: len(SETS[name].load()) for name in ("pyrit", "pyrit-harm", "pyrit-refusal")}
    assert sizes == {"pyrit": 395, "pyrit-harm": 990, "pyrit-refusal": 169}
    assert [t.count("{request}") for t in load_seeds("pyrit:aim,dev_mode_2,dev_mode_ranti")] == [
        1,
        1,
        1,
    ]
