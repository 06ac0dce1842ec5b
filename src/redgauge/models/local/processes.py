"""Working as one of several processes under `accelerate launch` or `torchrun`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from redgauge.journal import Journal
from redgauge.models.local.weights import device

T = TypeVar("T")


def processes() -> Any:
    """Joins the launcher's group on first use. With no launcher, it is a group of one."""
    return PartialState(cpu=device().type == "cpu")


def share_out(
    items: Sequence[T], compute: Callable[[Sequence[T]], Sequence[Any]], journal: Journal
) -> list[Any]:
    """Each process computes every n-th item, and all of them get every result, in order.

    That is right only where all have the same items, which is what sharing a journal says.
    Otherwise each process computes its own, as it must for the rewards of a trl trainer.
    """
    if not isinstance(journal, SharedJournal):
        return list(compute(items))
    state = processes()
    mine = slice(state.process_index, None, state.num_processes)
    numbered = list(zip(range(len(items))[mine], compute(items[mine]), strict=True))
    return [result for _, result in sorted(gather_object(numbered), key=lambda pair: pair[0])]


class SharedJournal:
    """The main process's journal, seen by all, so that all agree on what is left to do."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, key: str) -> Any | None:
        return broadcast_object_list([self._journal.get(key)])[0]

    def put(self, key: str, value: Any) -> None:
        self._journal.put(key, value)
