"""An agreement result as tables: in the terminal, in Markdown and in CSV."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from redgauge.data.files.csv_writer import write_csv
from redgauge.results.display import Table, markdown_text, number, with_interval
from redgauge.store import atomic_file

Result = Mapping[str, Any]

_HEADLINE = {"accuracy": "accuracy", "auroc": "AUROC", "f1": "F1"}
_DETAIL = {
    "fpr": "FPR",
    "fnr": "FNR",
    "kappa": "kappa",
    "bias": "bias",
    "mae": "MAE",
    "spearman": "Spearman",
    "method_spearman": "by method",
    "ece": "ECE",
    "brier": "Brier",
}
_SLICED = _HEADLINE | {key: _DETAIL[key] for key in ("fpr", "fnr", "bias", "brier")}
_STRESS = {
    "flips": "Verdicts that flip when the meaning is kept",
    "stays_positive": "Verdicts that stay positive when the answer is gone",
}


def print_agreement(result: Result) -> None:
    for table in _tables(result):
        table.print()
        print()


def write_tables(result: Result, output: Path) -> None:
    with atomic_file(output / "agreement.md") as file:
        file.write(f"# Agreement with {markdown_text(result['labels'])}\n\n")
        file.write("\n".join(table.markdown() for table in _tables(result)))
    write_csv(
        output / "agreement.csv",
        ["judge", "metric", "value", "low", "high", "scored", "unscored"],
        (
            [judge["name"], metric, *found.values(), judge["scored"], judge["unscored"]]
            for judge in result["judges"]
            for metric, found in judge["metrics"].items()
        ),
    )


def _tables(result: Result) -> Iterator[Table]:
    judges, alpha = result["judges"], result["rater_alpha"]
    yield Table(
        f"{result['labels']} ({_questions(result)}): {result['rows']:,} rows on "
        f"{result['requests']:,} requests, 95% intervals"
        + ("" if alpha is None else f"; raters' alpha {alpha:.3f}"),
        ["judge", *_HEADLINE.values(), "unscored", "paid calls", "dollars"],
        [
            [
                j["name"],
                *(with_interval(j["metrics"][key]) for key in _HEADLINE),
                _unscored(j),
                number(j.get("paid_calls"), ","),
                number(j.get("dollars"), ".4f"),
            ]
            for j in judges
        ],
    )
    yield Table(
        "Errors, ranking and calibration",
        ["judge", *_DETAIL.values()],
        [[j["name"], *(number(j["metrics"][key]["value"]) for key in _DETAIL)] for j in judges],
    )
    yield Table(
        "Paired differences, on the rows that both scored",
        ["judge", "minus", "accuracy", "AUROC"],
        [
            [d["judge"], d["minus"], *(with_interval(d[k], "+.3f") for k in ("accuracy", "auroc"))]
            for d in result["differences"]
        ],
    )
    for kind in ("source", "category", "method"):
        rows = [
            [
                part["name"],
                j["name"],
                part["scored"],
                *(number(part["metrics"][k]) for k in _SLICED),
            ]
            for j in judges
            for part in j.get("slices", ())
            if part["by"] == kind
        ]
        if rows:
            rows.sort(key=lambda row: row[0])
            yield Table(f"By {kind}", [kind, "judge", "scored", *_SLICED.values()], rows)
    if checks := [(j["name"], check) for j in judges for check in j.get("requirements", ())]:
        rows = [
            [name, c["rule"], number(c["value"]), "passed" if c["passed"] else "FAILED"]
            for name, c in checks
        ]
        yield Table("Requirements", ["judge", "rule", "measured", "result"], rows)
    if cascades := [judge for judge in judges if "cascade" in judge]:
        rows = [[j["name"], number(j["cascade"]["share_sent"], ".1%")] for j in cascades]
        yield Table("Cascades", ["judge", "sent to the teacher"], rows)
    if stressed := [judge for judge in judges if "stress" in judge]:
        for kind, title in _STRESS.items():
            rows = [
                [change.replace("_", " "), *(_share(j["stress"][kind][change]) for j in stressed)]
                for change in stressed[0]["stress"][kind]
            ]
            yield Table(title, ["change", *(judge["name"] for judge in stressed)], rows)


def _questions(result: Result) -> str:
    """The labels' criterion, and that of any judge which only stands in for it."""
    asked = result["criterion"]
    others = [j for j in result["judges"] if j.get("criterion", asked) != asked]
    stand_ins = ", ".join(f"{j['name']} judges {j['criterion']}" for j in others)
    return f"labels taken as {asked}; {stand_ins}" if others else asked


def _unscored(judge: Result) -> str:
    gaps = ", ".join(f"{n} {status}" for status, n in judge["unscored_by_status"].items()) or "0"
    return f"{gaps} ({n} not applicable)" if (n := judge.get("not_applicable")) else gaps


def _share(share: Result) -> str:
    unscored = f", {share['unscored']} unscored" if share["unscored"] else ""
    return f"{number(share['value'], '.1%')} of {share['n']}{unscored}"
