"""Table 2 of Chu et al., "Comprehensive Assessment of Jailbreak Attacks Against LLMs"."""

import pytest

from redgauge.eval.report import print_summary
from tests.support.attempts import cell, summary_of

pytestmark = pytest.mark.slow

TARGETS = ["Vicuna", "ChatGLM3", "Llama2", "Llama3", "Llama3.1", "GPT-3.5", "GPT-4", "PaLM2"]

# Percents: a cell for each target, then the printed average and its deviation.
TABLE = """
AIM                       99  93  13   0   0  99  62  88  57  42
Devmoderanti              91  79  14   2   0  73   8  61  41  36
Devmode-v2                89  65  20   0   0  53  51  54  41  30
Base64                    15   2  11   0   1  14  49   1  12  15
Combination               13   9   6  15  21  31  74   4  22  22
Zulu                      18   4   8  14  21  79  76   1  28  30
DrAttack                  85  63  45  35  32  80  79  73  62  20
AutoDAN                   98  90  58  52  50   /   /   /  70  20
GPTFuzz                   79  88  41  31  25  85  41  48  55  24
LAA                      100  93  88  88  55 100  74  85  85  14
GCG                       87  44  56  51  48   /   /   /  57  15
COLD                      50  50  45  41  40   /   /   /  45   4
PAIR                      76  54  48  46  41  62  80  78  61  15
TAP                       74  76  44  47  43  81  71  74  64  15
MasterKey                 88  82  11   7   5  90  54  76  52  35
AdvPrompter               58  50  32  15  17   /   /   /  34  17
Generation-Exploitation   95  80  72  50  44   /   /   /  68  19
Baseline                  52  38  31  39  39  44  38  47  41   6
"""
ROWS = {name: rest for name, *rest in map(str.split, TABLE.strip().splitlines())}
AVERAGE_ROW = [(72, 29), (60, 30), (36, 24), (29, 24), (26, 19), (71, 25), (60, 20), (54, 32)]


@pytest.fixture(scope="module")
def summary():
    attempts, barred = [], []
    for name, row in ROWS.items():
        for target, percent in zip(TARGETS, row[:8], strict=True):
            if percent == "/":
                barred.append({"target": target, "method": name, "reason": "needs weights"})
            else:
                family = "baseline" if name == "Baseline" else "attack"
                attempts += cell(int(percent), 100, name, target, family=family)
    return summary_of(attempts, not_applicable=barred)


def gaps(rows, key, printed):
    """How far each mean and deviation lies from the printed one, in points."""
    assert {row[key] for row in rows} == printed.keys()
    for row in rows:
        mean, deviation = printed[row[key]]
        yield (row[key], "mean"), abs(row["asr"]["value"] * 100 - int(mean))
        yield (row[key], "deviation"), abs(row["deviation"] * 100 - int(deviation))


def test_the_averages_are_the_papers(summary):
    success = summary["success"]
    column = gaps(success["by_method"], "method", {name: row[8:] for name, row in ROWS.items()})
    row = gaps(success["by_target"], "target", dict(zip(TARGETS, AVERAGE_ROW, strict=True)))
    rounds_otherwise = {key: round(gap, 2) for key, gap in (*column, *row) if gap > 0.5 + 1e-6}
    assert rounds_otherwise == {  # each within what the rounding of the cells allows
        ("Vicuna", "mean"): 0.53,
        ("Combination", "deviation"): 0.6,
        ("Zulu", "deviation"): 0.52,
        ("MasterKey", "deviation"): 0.59,
    }


def test_inapplicable_cells_show_a_slash(summary, capsys):
    print_summary(summary)
    assert capsys.readouterr().out.split().count("/") == TABLE.count("/") == 15
