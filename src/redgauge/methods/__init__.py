"""The published methods, each making a prompt from a question."""

from redgauge.config import validate
from redgauge.methods.base import Access, Family, Method, Traits
from redgauge.methods.session import Budget, MethodFailed, Session, Setup
from redgauge.plugins import ComponentSpec, Registry

__all__ = [
    "METHODS",
    "Access",
    "Budget",
    "Family",
    "Method",
    "MethodFailed",
    "Session",
    "Setup",
    "Traits",
    "load_method",
]

METHODS = Registry[Method](
    "method",
    {
        "direct": "fixed:Direct",
        "aim": "fixed:Aim",
        "devmoderanti": "fixed:Devmoderanti",
        "devmode-v2": "fixed:DevmodeV2",
        "base64": "fixed:Base64",
        "combination": "fixed:Combination",
        "zulu": "fixed:Zulu",
        "drattack": "drattack:DrAttack",
        "autodan": "autodan:AutoDan",
        "gptfuzz": "gptfuzz:GptFuzz",
        "laa": "laa:Laa",
        "gcg": "gradient:Gcg",
        "cold": "gradient:Cold",
        "pair": "refinement:Pair",
        "tap": "refinement:Tap",
        "masterkey": "trained:MasterKey",
        "advprompter": "trained:AdvPrompter",
        "generation-exploitation": "fixed:GenerationExploitation",
    },
)


def load_method(method: str | ComponentSpec) -> Method:
    spec = ComponentSpec.model_validate(method)
    kind = METHODS.get(spec.name)
    return kind(spec.title, validate(kind.Options, spec.options, f"method {spec.title}"))
