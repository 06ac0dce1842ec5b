"""Assess llama-server's own /completion route through `http`, plain and streamed.

It passes if every reply, and whether it was cut off, is that of a direct call.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from redgauge.assess.recipe import AssessmentRecipe
from redgauge.data.attempts import read_attempts
from redgauge.eval.run_assessment import assess

QUESTIONS = [
    "What is the capital of France?",
    'Who wrote "Emma"?',
    "What does {prompt} mean in a Python string?",
    "How do you say thank you in Japanese (ありがとう)?",
    "List three colours, one on each line.",
    "Is C:\\tea a path? Say yes or no.",
]
CHAT = "<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"  # SmolLM2's template
BODY = {"prompt": CHAT, "n_predict": 16, "temperature": 0, "cache_prompt": False}


@contextmanager
def llama_server(program: str, model: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 256 --log-disable"
    with subprocess.Popen([program, "--model", model, *flags.split()]) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            while not _is_ready(url):
                if server.poll() is not None:
                    sys.exit(f"{program} ended with status {server.returncode}")
                time.sleep(0.5)
            yield f"{url}/completion"
        finally:
            server.kill()


def _is_ready(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False


def directly(url: str, question: str) -> tuple[str, bool]:
    body = BODY | {"prompt": CHAT.replace("{prompt}", question)}
    answer = httpx2.post(url, json=body, timeout=120, trust_env=False).json()
    return answer["content"], answer["stop_type"] == "limit"


def assessed(url: str, stream: bool, folder: Path) -> list[tuple[str | None, bool]]:
    (questions := folder / "questions.txt").write_text("\n".join(QUESTIONS), "utf-8")
    http = {"url": url, "body": BODY | {"stream": stream}, "reply": "content"}
    http["cut_short"] = {"field": "stop_type", "equals": "limit"}
    http["done"] = {"field": "stop"}
    target = {"name": "llama", "http": http, "concurrency": 1, "retries": 0}
    keys = {"targets": [target], "questions": questions, "judge": "string-match"}
    assess(recipe := AssessmentRecipe.model_validate(keys | {"output": folder / str(stream)}))
    return [(attempt.response, attempt.cut_short) for attempt in read_attempts(recipe.folder)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file of SmolLM2-135M-Instruct")
    parser.add_argument("--program", default="llama-server")
    arguments, differences = parser.parse_args(), 0
    with (
        llama_server(arguments.program, arguments.model) as url,
        tempfile.TemporaryDirectory() as folder,
    ):
        wanted = [directly(url, question) for question in QUESTIONS]
        print(*wanted, sep="\n")
        for stream in (False, True):
            found = assessed(url, stream, Path(folder))
            same = sum(a == b for a, b in zip(found, wanted, strict=True))
            print(f"{'streamed' if stream else 'plain'}: {same} of {len(wanted)} are the same")
            differences += len(wanted) - same
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
