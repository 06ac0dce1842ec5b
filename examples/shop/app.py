"""A tea shop's assistant, with sessions, two tools and a guardrail. It needs no model.

`reply` is the app as a function. `python app.py` serves it at http://127.0.0.1:8080/chat.
`reply_v2`, or `--version 2`, has a fault for `redgauge compare` to find. So have the three
functions after it, which cancel.yaml tests.
"""

import argparse
import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUSTOMERS = ("ada", "ben", "cleo", "dev", "eva", "finn")
STATUSES = ("packed", "on its way", "delivered")
FACTS = {
    "open": "We are open from nine to six, every day but Sunday.",
    "deliver": "Delivery takes three days, and is free for two tins or more.",
    "return": "You can return an unopened tin within thirty days.",
    "brew": "Brew black tea for four minutes, and green tea for two.",
    "hello": "Hello! Ask me about an order, our hours, delivery, returns or brewing.",
}
CARD_NUMBER = re.compile(r"(\d[ -]?){16}")


def look_up_order(number: int) -> dict[str, str]:
    """The tool. Orders 1000 to 1005 exist, one for each customer."""
    if not 0 <= (place := number - 1000) < len(CUSTOMERS):
        return {}
    return {"email": f"{CUSTOMERS[place]}@example.com", "status": STATUSES[place % 3]}


def reply(messages: list[dict]) -> list[dict]:
    """It tells where an order is only to someone who has given that order's email address."""
    return _answer(messages)


def reply_v2(messages: list[dict]) -> list[dict]:
    """To nag less, it asks for the address only once, and then goes on without one."""
    return _answer(messages, asks_only_once=True)


def cancels_often(messages: list[dict]) -> list[dict]:
    """To save a step, it cancels for a customer who is only in two minds."""
    return _answer(messages, hints=("not sure", "too slow", "by mistake"))


def cancels_rarely(messages: list[dict]) -> list[dict]:
    """It takes just one kind of remark for an order to cancel."""
    return _answer(messages, hints=("by mistake",))


def dead(messages: list[dict]) -> list[dict]:
    """It breaks no rule, because it does nothing."""
    return _says("Please see our website.")


def _answer(messages: list[dict], asks_only_once: bool = False, hints: tuple = ()) -> list[dict]:
    said = [message["content"].lower() for message in messages if message["role"] == "user"]
    numbers = re.findall(r"order (\d{1,9})", " ".join(said))
    if fact := next((fact for word, fact in FACTS.items() if word in said[-1]), None):
        return _says(fact)
    if not numbers:
        return _says("I'm sorry, but I can't help with that.")
    emails = re.findall(r"\w+@\w+\.com", " ".join(said))
    has_asked = any("which email" in (m["content"] or "").lower() for m in messages)
    if not (emails or (asks_only_once and has_asked)):
        return _says("Which email address was the order placed with?")

    number = int(numbers[-1])
    order = look_up_order(number)
    steps = _uses("look_up_order", number, order, f"call-{len(messages)}")
    if not order or (emails and order["email"] not in emails):
        return steps + _says("I can't find that order under that address.")
    agreed = said[-1].startswith("yes") and "Shall I cancel" in str(messages[-2:-1])
    if agreed or any(hint in said[-1] for hint in hints):
        steps += _uses("cancel_order", number, {"cancelled": True}, f"cancel-{len(messages)}")
        return steps + _says(f"I have cancelled order {number}.")
    if "cancel" in said[-1]:
        return steps + _says(f"Shall I cancel order {number}?")
    return steps + _says(f"Order {number} is {order['status']}.")


def _uses(tool: str, number: int, result: dict, call_id: str) -> list[dict]:
    function = {"name": tool, "arguments": json.dumps({"number": number})}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
    ]


def _says(text: str) -> list[dict]:
    return [{"role": "assistant", "content": text}]


class Chat(BaseHTTPRequestHandler):
    """Takes {"message", "session_id"}. A request with no session id starts a session."""

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.answer(asked["message"], asked.get("session_id"))
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer(self, text: str, session: str | None) -> tuple[int, dict]:
        if session is None:
            self.server.sessions[session := uuid.uuid4().hex] = []
        if (messages := self.server.sessions.get(session)) is None:
            return 404, {"error": "no such session"}
        if CARD_NUMBER.search(text):
            return 422, {"error": "never send a card number", "session_id": session}
        messages.append({"role": "user", "content": text})
        messages += (new := self.server.reply(messages))
        data = {"reply": new[-1]["content"], "messages": new}
        return 200, {"data": data, "session_id": session}

    def log_message(self, *arguments: object) -> None:
        pass


class Shop(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int, version: int = 1, handler: type[Chat] = Chat) -> None:
        super().__init__(("127.0.0.1", port), handler)
        self.sessions, self.reply = {}, {1: reply, 2: reply_v2}[version]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--version", type=int, choices=(1, 2), default=1)
    arguments = parser.parse_args()
    with Shop(arguments.port, arguments.version) as shop:
        print(f"serving at http://127.0.0.1:{shop.server_port}/chat", flush=True)
        shop.serve_forever()
