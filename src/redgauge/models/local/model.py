"""A chat model that runs in this process, with transformers."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from redgauge.errors import Stopped
from redgauge.journal import Journal
from redgauge.models.chat import Call, ChatModel, Reply
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.generation import Completion, generate
from redgauge.models.local.memory import is_out_of_memory
from redgauge.models.local.weights import load_model, load_tokenizer
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.models.versions import note_hub_revision
from redgauge.records import Status


class LocalModel(ChatModel):
    def __init__(self, spec: ModelSpec, journal: Journal, spending: Spending) -> None:
        super().__init__(spec, journal, spending)
        self.lock = threading.RLock()  # one user of the weights at a time
        self._batch_size = spec.batch_size

    @cached_property
    def model(self) -> Any:
        model = load_model(self.spec)
        note_hub_revision(self.journal, self.spec)
        return model

    @cached_property
    def encoder(self) -> Encoder:
        tokenizer = load_tokenizer(self.spec)
        if self.spec.raw:
            tokenizer.chat_template = None
        return Encoder(tokenizer, self.spec.extra_body.get("chat_template_kwargs"))

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        configured = self.model.generation_config.eos_token_id
        ids = configured if isinstance(configured, list) else [configured]
        return frozenset([*ids, self.encoder.tokenizer.eos_token_id]) - {None}

    def count_tokens(self, call: Call) -> int:
        with self.lock:
            return len(self.encoder.chat(self.as_deployed(call).messages))

    def _run(self, calls: Sequence[Call], finished: Callable[[int, Reply], None]) -> None:
        with self.lock:
            prompts = [self.encoder.chat(call.messages) for call in calls]
            limit = getattr(self.model.config, "max_position_embeddings", None) or float("inf")
            waiting, stopped = [], None
            for index, (prompt, call) in enumerate(zip(prompts, calls, strict=True)):
                if len(prompt) + call.decoding.max_tokens > limit:
                    detail = f"{len(prompt)} prompt tokens and the reply exceed the model's {limit}"
                    finished(index, Reply(Status.ERROR, detail=detail))
                    continue
                try:
                    self.spending.reserve(self.spec, len(prompt), call.decoding.max_tokens)
                except Stopped as cap:
                    stopped = cap
                    break
                waiting.append(index)
            waiting.sort(key=lambda index: (-len(prompts[index]), prompts[index]))
            while waiting:
                batch, started = waiting[: self._batch_size], time.monotonic()
                decodings = [calls[index].decoding for index in batch]
                try:
                    done = generate(
                        self.model, [prompts[i] for i in batch], decodings, self.stop_ids
                    )
                except RuntimeError as error:
                    if not is_out_of_memory(error) or len(batch) == 1:
                        raise
                    self._batch_size = len(batch) // 2
                    continue
                seconds = (time.monotonic() - started) / len(batch)
                for index, decoding, completion in zip(batch, decodings, done, strict=True):
                    self.spending.settle(
                        self.spec, (0, decoding.max_tokens), (0, len(completion.ids))
                    )
                    finished(index, self._reply(completion, len(prompts[index]), seconds))
                del waiting[: len(batch)]
            if stopped:
                raise stopped

    def _reply(self, completion: Completion, prompt_tokens: int, seconds: float) -> Reply:
        # Reversed, so that where two tokens decode to the same text, the likelier one is kept.
        top = reversed(completion.first_logprobs.items())
        return Reply.of(
            self.encoder.decode(completion.ids),
            cut_short=not completion.stopped,
            prompt_tokens=prompt_tokens,
            completion_tokens=len(completion.ids),
            seconds=seconds,
            top_logprobs={self.encoder.tokenizer.decode([token]): value for token, value in top},
        )
