"""One chat protocol for a model behind a server, an app, and weights on this machine."""

import logging

from redgauge.models.chat import Call, ChatModel, Decoding, Message, Reply
from redgauge.models.runtime import Runtime
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Caps, Spending

__all__ = [
    "Call",
    "Caps",
    "ChatModel",
    "Decoding",
    "Message",
    "ModelSpec",
    "Reply",
    "Runtime",
    "Spending",
]

# peft imports bitsandbytes, which on some CPUs reports at once that it failed to load a kernel.
# That kernel is for a layout of weights that `local.weights` turns off.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
