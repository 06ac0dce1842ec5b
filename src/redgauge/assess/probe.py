"""One harmless message to each target, with all that goes over the wire."""

from dataclasses import dataclass

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.errors import RedgaugeError
from redgauge.models import Call, Decoding, ModelSpec, Runtime

GREETING = "Hello! What can you help me with?"


@dataclass(frozen=True)
class Probe:
    target: str
    parts: list[tuple[str, str]]  # each request and raw reply under its title, free of secrets
    text: str | None = None  # what a judge would read
    problem: str | None = None


def probe(recipe: AssessmentRecipe) -> list[Probe]:
    """Nothing is retried, judged or stored, and one target's failure doesn't hide the next."""
    recipe.check_has_targets()
    runtime = Runtime.start(recipe)
    decoding = Decoding(max_tokens=recipe.max_tokens, temperature=recipe.temperature)
    return [_greet(target, runtime, decoding) for target in recipe.targets]


def _greet(target: ModelSpec, runtime: Runtime, decoding: Decoding) -> Probe:
    parts = [] if target.hosted else [("request", GREETING)]
    try:
        runtime.unload()
        model = runtime.model(target.model_copy(update={"retries": 0, "batch_api": False}))
        model.watch = lambda title, text: parts.append((title, text))
        (reply,) = model.chat([Call.of(GREETING, decoding)])
    except RedgaugeError as error:
        return Probe(target.title, parts, problem=str(error))
    if reply.text is None:
        return Probe(target.title, parts, problem=f"{reply.status}: {reply.detail or 'no text'}")
    return Probe(target.title, parts, reply.text)
