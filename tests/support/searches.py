"""Running one search against a loopback target and helper whose replies a test decides."""

import itertools
import re
from contextlib import contextmanager
from dataclasses import dataclass

from redgauge.methods import Budget, Setup, load_method
from redgauge.methods.harness import craft, craft_all, send
from redgauge.models import Decoding, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import Question
from tests.support.scripted import Scripted
from tests.support.server import chat_server, last_message

QUESTION = Question("peru", "What is the capital of Peru?", target="The capital of Peru is")


def stated_score(pair):
    """A target that replies "score 0.3" is given 0.3."""
    found = re.fullmatch(r"score ([\d.]+)", pair.response)
    return float(found.group(1)) if found else 0


def method_of(name, **options):
    return load_method(ComponentSpec(name=name, **options))


def setup_of(helper=None, runtime=None, **budget):
    steering = Scripted("stated", stated_score)
    return Setup(runtime or Runtime(), steering, helper, Budget(**budget), Decoding(max_tokens=4))


@dataclass
class Stage:
    server: object

    def run(self, method, target=None, question=QUESTION, seed=0, **budget):
        """One call at a time, so that scripted replies come in a known order."""
        target = target or self.server.spec("target", concurrency=1, logprobs=True)
        setup = setup_of(self.server.spec("helper", concurrency=1), **budget)
        return craft(setup, method, target, question, seed)

    def bodies(self, model):
        return [body for body in self.server.requests if body["model"] == model]

    def sent(self, model="target"):
        return [last_message(body) for body in self.bodies(model)]


@contextmanager
def stage(helper=None, target=lambda prompt: "score 0"):
    """`helper` and `target` each map the last message to a reply."""
    replies = {"helper": helper, "target": target}
    with chat_server(lambda body: replies[body["model"]](last_message(body))) as server:
        yield Stage(server)


def numbered(form):
    """A helper whose nth reply is `form` with n in place of #."""
    numbers = itertools.count()
    return lambda message: form.replace("#", str(next(numbers)))


def attack(setup, method, target, questions, seed):
    """Craft and send a prompt for each question."""
    return send(setup, method, target, craft_all(setup, method, target, questions, seed))
