"""`--requests`: results that hold only an id, joined to the file that holds what was asked."""

from collections.abc import Iterable, Iterator, Mapping

from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.exports.batch_api import from_batch_request
from redgauge.data.files.limits import Record, warn_once
from redgauge.data.files.nested import PathColumns
from redgauge.data.files.tables import read_table
from redgauge.errors import InputError

_KEYS = (*names.REQUEST_ID, *names.ID, "key")
_CARRIED = {"context": names.CONTEXT, "category": names.CATEGORY}


def with_requests(
    results: Iterable[Record], name: str, requests: str, chosen: Mapping[str, str]
) -> Iterator[Record]:
    """Each result with its request, context and category. Only the requests are held in memory."""
    by_id = _read_requests(requests, chosen.get("request"))
    unanswered = set(by_id)
    for number, result in enumerate(results, 1):
        if (key := _id_of(result, f"{name}, row {number}")) not in by_id:
            raise InputError(
                f"{name}, row {number}: {requests} has no request with the id {key[:80]!r}; "
                "give the file that these results were made from"
            )
        unanswered.discard(key)
        own = chosen.get("request")  # the results may have that column too
        yield result | by_id[key] | ({own: result[own]} if own and own in result else {})
    if unanswered:
        warn_once(f"{name} has no result for {len(unanswered):,} of the requests in {requests}")


def _read_requests(source: str, chosen: str | None) -> dict[str, Record]:
    by_id: dict[str, Record] = {}
    paths = PathColumns({"request": chosen} if chosen else {}, source)
    for number, line in enumerate(read_table(source, _KEYS), 1):
        (record,) = paths.added(line, [from_batch_request(line)])
        refuse_excluded(record, where := f"{source}, row {number}")
        named = names.find(record, [chosen] if chosen else [])
        if not (column := names.find(record, names.REQUEST) or chat_column(record) or named):
            raise InputError(f"{where} has no request; name its column with --request-column")
        carried = {role: names.find(record, usual) for role, usual in _CARRIED.items()}
        carried |= {chosen: named} if chosen else {}
        found = {"request": record[column]} | {r: record[c] for r, c in carried.items() if c}
        if by_id.setdefault(key := _id_of(record, where), found) != found:
            raise InputError(f"{where}: the id {key[:80]!r} is that of another request above")
    return by_id


def _id_of(record: Record, where: str) -> str:
    column = names.find(record, _KEYS)
    if column is None or (found := cells.as_id(record[column])) is None:
        raise InputError(f"{where} has no id to join on; call that column id or request_id")
    return str(found)
