"""This process's device, what to do when it is full, and sharing work under a launcher."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models.spec import ModelSpec
from redgauge.store import digest

T = TypeVar("T")

# Only a GPU has an exception of its own for it. cuDNN's complaint is how it says the same.
_FULL = re.compile(r"out of memory|can't allocate memory|CUDNN_STATUS_NOT_SUPPORTED")


def device() -> torch.device:
    """This process's device. Under a launcher, each process takes the GPU of its local rank."""
    if torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() != "true":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


class OutOfMemory(InputError):
    """A model does not fit its device, whatever the size of a batch."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, OutOfMemory | torch.OutOfMemoryError) or bool(_FULL.search(str(error)))


def halved(size: int, error: RuntimeError, spec: ModelSpec, advice: str = "") -> int:
    """The size of batch to try after `error`, which is raised again unless memory ran out.

    After a batch of one it raises `OutOfMemory`. That names what helps, beginning with `advice`.
    """
    if not is_out_of_memory(error):
        raise error
    if size > 1:
        return size // 2
    remedies = [advice, "" if spec.load_in_4bit else "set load_in_4bit for it", "free some memory"]
    raise OutOfMemory(
        f"{spec.title} ran out of memory on {device()}, and no smaller batch can help; "
        f"{', '.join(filter(None, remedies))}, or choose a smaller model"
    ) from None


def processes() -> Any:
    """Joins the launcher's group on first use. With no launcher, it is a group of one."""
    from accelerate import PartialState

    return PartialState(cpu=device().type == "cpu")


class SharedJournal:
    """The main process's journal, seen by all, so that all agree on what is left to do.

    Processes match their messages by order alone. So each message says what it is about, and one
    that is out of step stops them all, before any value can be taken for another key's.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._group = journal, processes()
        self._apart = False  # each process is at its own share, and none is listening

    def get(self, key: str) -> Any | None:
        return self._exchange(key, self._journal.get(key))[0]

    def put(self, key: str, value: Any) -> None:
        self._journal.put(key, value)

    def share_out(
        self, items: Sequence[T], compute: Callable[[Sequence[T]], Sequence[Any]]
    ) -> list[Any]:
        count = self._group.num_processes
        mine = items[self._group.process_index :: count]
        self._apart = True
        try:
            results = list(compute(mine)) if mine else []
        finally:
            self._apart = False
        shares = self._exchange(digest("shares", list(items)), results)
        return [shares[index % count][index // count] for index in range(len(items))]

    def _exchange(self, subject: str, value: Any) -> list[Any]:
        """Every process's value, by rank."""
        from accelerate.utils import gather_object

        if self._apart:
            raise RuntimeError("a shared journal cannot be read while work is shared out")
        subjects, values = zip(*gather_object([(subject, value)]), strict=True)
        if set(subjects) != {subject}:
            raise InputError(
                "the launcher's processes are not at the same rows; see that all read the same "
                "files and models, or run the command with no launcher"
            )
        return list(values)


def share_out(
    items: Sequence[T], compute: Callable[[Sequence[T]], Sequence[Any]], journal: Journal
) -> list[Any]:
    """Each process computes every n-th item, and all of them get every result, in order.

    That is right only where all have the same items, which is what sharing a journal says.
    Otherwise each process computes its own, as it must for the rewards of a trl trainer.
    """
    if isinstance(journal, SharedJournal):
        return journal.share_out(items, compute)
    return list(compute(items))
