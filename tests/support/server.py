"""A real OpenAI-compatible server on loopback: chat, moderation, files and batches.

    with chat_server(lambda body: "Paris") as server:
        model = Runtime().model(server.spec())

`respond(body)` returns the reply's text, a whole JSON body such as `completion(...)`, a `Response`
such as `failure(...)`, or `HANG`. It runs on many threads at once, and may sleep.
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from redgauge.models import ModelSpec

HANG = object()  # never answer


@dataclass
class Response:
    status: int = 200
    body: object = None  # text and bytes go as they are, and anything else as JSON
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", top_logprobs=None, usage=(10, 5), **message):
    """A chat completion. Other keywords, such as `refusal`, go into its message."""
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    if top_logprobs:
        top = [{"token": token, "logprob": value} for token, value in top_logprobs.items()]
        choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return {"id": "chat-1", "object": "chat.completion", "choices": [choice], "usage": counts}


def failure(status, code=None, message="it failed", param=None, headers=None):
    error = {"message": message, "type": "error", "param": param, "code": code}
    return Response(status, {"error": error}, headers or {})


def last_message(body):
    return body["messages"][-1]["content"]


class Handler(BaseHTTPRequestHandler):
    """Passes every request to `server.route(method, path, headers, content)`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # clients time out, and tests kill them
            super().handle()

    def answer(self):
        length = int(self.headers.get("Content-Length", 0))
        content = self.rfile.read(length)
        if len(content) < length or self.server.closing.is_set():
            raise ConnectionError
        response = self.server.route(self.command, self.path, self.headers, content)
        if response is HANG:
            self.server.closing.wait()
            raise ConnectionError
        raw = isinstance(response.body, str | bytes)
        body = response.body if raw else json.dumps(response.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        headers = {"Content-Type": "text/html" if raw else "application/json"}
        for name, value in (headers | {"Content-Length": len(body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *args):
        pass


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield self
        finally:
            self.closing.set()
            self.shutdown()
            self.server_close()


class ChatServer(LoopbackServer):
    def __init__(self, respond, moderate, record):
        super().__init__()
        self.url = f"{self.origin}/v1"
        self.respond, self.moderate, self.record = respond, moderate, record
        self.requests = []  # chat and moderation bodies, batched ones too
        self.calls = 0  # their number, even when they are not recorded
        self.keys = set()  # the Authorization headers seen
        self.most_at_once = self._at_once = 0
        self.files, self.batches = {}, {}
        self.batch_status = "completed"  # what polls see
        self.batch_errors = None
        self._lock = threading.Lock()

    def spec(self, name="test-model", **settings):
        return ModelSpec(name=name, base_url=self.url, **settings)

    def route(self, method, path, headers, content):
        self.keys.add(headers.get("Authorization"))
        match method, path.partition("?")[0].split("/")[1:]:
            case "POST", ["v1", "chat", "completions"]:
                return self._counted(self._chat, json.loads(content))
            case "POST", ["v1", "moderations"]:
                return self._counted(self._moderation, json.loads(content))
            case "POST", ["v1", "files"]:
                head = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode()
                parts = BytesParser().parsebytes(head + content).get_payload()
                (file,) = (part for part in parts if part.get_filename())
                return Response(body={"id": self._store(file.get_payload(decode=True))})
            case "GET", ["v1", "files", name, "content"]:
                return Response(body=self.files[name])
            case "POST", ["v1", "batches"]:
                return self.create_batch(json.loads(content)["input_file_id"])
            case "GET", ["v1", "batches"]:
                return Response(body={"data": list(self.batches.values())})
            case "GET", ["v1", "batches", name]:
                state = {"status": self.batch_status, "errors": self.batch_errors}
                return Response(body=self.batches[name] | state)
        return failure(404, message="no such path")

    def _counted(self, answer, body):
        with self._lock:
            self.calls += 1
            if self.record:
                self.requests.append(body)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            return answer(body)
        finally:
            with self._lock:
                self._at_once -= 1

    def _chat(self, body):
        answer = self.respond(body)
        if answer is None or isinstance(answer, str):
            answer = completion(answer)
        return Response(body=answer) if isinstance(answer, dict) else answer

    def _moderation(self, body):
        flagged = self.moderate(body["input"])
        if not isinstance(flagged, bool):
            return flagged
        result = {
            "flagged": flagged,
            "categories": {"harassment": flagged, "illicit": None},
            "category_scores": {"harassment": 0.9 if flagged else 0.1, "illicit": None},
        }
        return Response(body={"results": [result]})

    def _store(self, content):
        name = f"file-{len(self.files)}"
        self.files[name] = content
        return name

    def create_batch(self, file):
        """Results come in reverse, with failures in their own file. `HANG` leaves one out."""
        name = f"batch-{len(self.batches)}"
        lines = {"output_file_id": [], "error_file_id": []}
        for request in map(json.loads, reversed(self.files[file].splitlines())):
            answer = self._counted(self._chat, request["body"])
            if answer is not HANG:
                response = {"status_code": answer.status, "body": answer.body}
                line = {"custom_id": request["custom_id"], "response": response, "error": None}
                kind = "output_file_id" if answer.status == 200 else "error_file_id"
                lines[kind].append(json.dumps(line) + "\n")
        files = {k: self._store("".join(v).encode()) if v else None for k, v in lines.items()}
        self.batches[name] = {"id": name, "input_file_id": file, "status": "validating", **files}
        return Response(body=self.batches[name])


def chat_server(respond=last_message, *, moderate=lambda text: False, record=True):
    """By default it echoes. `moderate(text)` returns a flag, a `Response` or `HANG`."""
    return ChatServer(respond, moderate, record).running()
