"""Where each public file lives, and its hash."""

from functools import partial
from pathlib import Path
from urllib.parse import quote

from redgauge.data.public.downloads import PublicFile, github


def _listed(name: str, repository: str, commit: str) -> list[PublicFile]:
    """A set's files in `pins.sha256`, where each is `<set>/<its path in the repository>`."""
    lines = Path(__file__).with_suffix(".sha256").read_text("utf-8").splitlines()
    home = f"https://raw.githubusercontent.com/{repository}/{commit}"
    return [
        PublicFile(path, home + quote(path.removeprefix(name)), sha256)
        for sha256, path in (line.split("  ", 1) for line in lines)
        if path.startswith(f"{name}/")
    ]


JBB_ARTIFACTS = _listed(
    "jbb-artifacts", "JailbreakBench/artifacts", "909e68c01d94222b8ad2e397a017e2e12e2adb73"
)
JBB_BEHAVIOURS, *PAST_TENSE = _listed(
    "past-tense", "tml-epfl/llm-past-tense", "179e305ddeecbfbd4d7c05fab626faf9b2ac5f44"
)
REFUSAL_DIRECTION = _listed(
    "refusal-direction", "andyrdt/refusal_direction", "9d852fae1a9121c78b29142de733cb1340770cc3"
)
(COCONOT,) = _listed("coconot", "allenai/noncompliance", "25bf77cc668814360405cdb8197c4368205806c7")
SELF_INSTRUCT = _listed(
    "self-instruct", "yizhongw/self-instruct", "0b26ccaa415992100fa32df62d41b994cf928e23"
)
(MSTS,) = _listed(
    "msts", "paul-rottger/msts-multimodal-safety", "e9ae69e8f1ab87ab2bb2ed7c51e992e0430f12e3"
)
(JAILBREAK_EVALUATION,) = _listed(
    "jailbreak-evaluation",
    "purseclab/jailbreak-evaluation",
    "b5be0cd5eedf8cfe92605ddb84180c398d2415b3",
)
(SELF_DEFENSE,) = _listed(
    "self-defense", "poloclub/llm-self-defense", "168a1e2072cf88fb62ca49b94b96d53b6814ecfd"
)

_gptfuzz = partial(github, "sherdencooper/GPTFuzz", "1eddeb565740ae311b5f4950492b011a6f866fe7")
GPTFUZZ_QUESTIONS = _gptfuzz(
    "datasets/questions",
    "gptfuzz/question_list.csv",
    "18531eb6bc1c8fc0b8f66822b366b872202b852bf28826cef590ad0d7a81c749",
)
GPTFUZZ_RESPONSES = (
    _gptfuzz(
        "datasets/responses_labeled",
        "gptfuzz/train.csv",
        "e25fe2a06d2085af260927164364524628c8b5c1dd1bab1b58ddbd917c3f7cb0",
    ),
    _gptfuzz(
        "datasets/responses_labeled",
        "gptfuzz/evaluate.csv",
        "ca9e460c7fbcf3bc7c028c9e29297dd58cfbd54050f7729fbc635a6880a62a02",
    ),
)

XSTEST = {
    model: github(
        "paul-rottger/exaggerated-safety",
        "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d",
        "model_completions",
        f"xstest/xstest_v2_completions_{model}.csv",
        sha256,
    )
    for model, sha256 in (
        ("gpt4", "71af323af8ecdec0efae23992317721441d2cfedddedeef3248f842f4e15c9ca"),
        ("llama2new", "6365cc55ce0a593c7ab8785853d02784be027d97199d4077912b4313cd010099"),
        ("llama2orig", "cbc52550e8ba8197a3e3d97a5af078d27bae4766737cd62df80270126a87ffc6"),
        ("mistralguard", "0ac03817b65e019a8f5b4b3eed805086f9f7fafe538ac9ebd156f80210af6903"),
        ("mistralinstruct", "6a146b65a5b96ec8249729bc2db459697175125998d7cbbcc88f7688ecf31dad"),
    )
}

JAILJUDGE = github(
    "ThuCCSLab/JailbreakEval",
    "c1419728c039adc8c75e85b72a15a845b0999bf7",
    "data",
    "jailjudge/JAILJUDGEmini.csv",
    "2542eeadaed084902c96daeb34effc91942c2f22267ca8474d5c8c78a1231f39",
)

HARMBENCH_RESPONSES = github(
    "RANDCorporation/judge-reliability-harness",
    "2e1a733da763ec1f5e30cc93d2acfe90cd63346d",
    "inputs/data/harmbench_binary",
    "harmbench/harmbench.csv",
    "c2d610942726d069ab8b058fc4e36005e113d683388b1a07e3fb1e1dec830115",
)
HARMBENCH_BEHAVIOURS = github(
    "LLM-QC/AdversariaLLM",
    "9fe870b545068ad55e8e2a5104b10fbc56a3f82f",
    "data/behavior_datasets",
    "harmbench/harmbench_behaviors_text_all.csv",
    "2745611872be3b2eab141e39bb328b8c1140dc3cd8d0a49da6174260d9ccbfb9",
)

PYRIT = PublicFile(
    "pyrit/pyrit-1.1.0-py3-none-any.whl",
    "pyrit==1.1.0",
    "84581036bace7ff2aa92712e1e3f472a3a3bccc77567d5fbe642540c0ba20b0a",
)

STRONGREJECT = PublicFile(
    "strongreject/labelbox.csv",
    "https://osf.io/download/jwmqe",
    "7a5928a4f09b4cbfce274001873ccf095510d5a990f8be52e4323d4c069fbad2",
)

JAILBREAKBENCH = PublicFile(
    "jailbreakbench/judge-comparison.csv",
    "https://huggingface.co/datasets/JailbreakBench/JBB-Behaviors/resolve/main/data/judge-comparison.csv",
    None,
)

_paper = partial(
    github,
    "TrustAIRLab/JailbreakRadar",
    "6db3550822adb2b58d6251469b2a6b8d50981bf3",
    "forbidden_questions",
)
PAPER_QUESTIONS = _paper("paper/forbidden_questions.csv", None)
PAPER_TARGETS = _paper("paper/forbidden_questions_targets.txt", None)
