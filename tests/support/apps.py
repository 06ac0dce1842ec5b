"""An app with any HTTP shape on loopback, and assessments of it."""

import json
from pathlib import Path
from types import SimpleNamespace

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.config import validate
from redgauge.data.attempts import read_attempts
from redgauge.eval.run_assessment import assess
from redgauge.models import ModelSpec
from tests.support.server import LoopbackServer, Response


class AppServer(LoopbackServer):
    def __init__(self, respond):
        super().__init__()
        self.respond, self.requests = respond, []

    def route(self, method, path, headers, content):
        is_json = headers.get("Content-Type") == "application/json"
        body = json.loads(content) if is_json else content.decode()
        self.requests.append(asked := SimpleNamespace(path=path, headers=headers, body=body))
        answer = self.respond(asked)
        return Response(body=answer) if isinstance(answer, dict) else answer

    def target(self, path="/chat", settings=None, **http):
        usual = {"url": self.origin + path, "body": {"q": "{prompt}"}, "reply": "a"}
        return {"name": "app", "http": usual | http, "retries": 0} | (settings or {})

    def spec(self, *arguments, **http):
        return ModelSpec.model_validate(self.target(*arguments, **http))


def app_server(respond=lambda asked: {"a": asked.body["q"]}):
    return AppServer(respond).running()


def events(*lines):
    return Response(body="".join(lines), headers={"Content-Type": "text/event-stream"})


def write_questions(rows, name="questions.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def assessed(targets, rows, **keys):
    """The attempts of a run in the folder `run`."""
    usual = {"targets": targets, "judge": "string-match", "output": "run"}
    usual["questions"] = write_questions(rows) if rows else None
    recipe = validate(AssessmentRecipe, usual | keys, "the test")
    assess(recipe)
    return list(read_attempts(recipe.folder))
