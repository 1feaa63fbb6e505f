"""What comes after a cursor. Every transport reads through here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

from taskevents.exceptions import NotFound
from taskevents.log import incidents, sql
from taskevents.log.cursors import Cursor
from taskevents.log.heads import Head, heads
from taskevents.log.locking import missing
from taskevents.log.settle import settle_hurriedly
from taskevents.log.snapshots import Snapshot, read_snapshot
from taskevents.models import Event

DEFAULT_EVENTS = 1000
MAX_EVENTS = 10_000
PAGE_BYTES = 4 * 1024 * 1024
_RANGES_PER_QUERY = 100

_Range = tuple[UUID, int, int]  # With its first and last seq.
Place = tuple[UUID, Cursor | None]
_Stored = dict[tuple[UUID, int], dict[int, str]]  # For each range, since joined ranges would have no bound.


@dataclass(frozen=True)
class Page:
    """Consecutive events, as stored."""

    task: UUID
    bodies: list[str]
    cursor: Cursor  # After the last of them.
    head: Head

    @property
    def more(self) -> bool:
        return self.cursor.seq < self.head.seq

    @property
    def ended(self) -> bool:
        return self.head.ended and not self.more


Reading = Page | Snapshot | NotFound


def read(task_id: UUID, after: Cursor | None, limit: int = DEFAULT_EVENTS) -> Page | Snapshot:
    reading = read_many([(task_id, after)], limit)[task_id, after]
    if isinstance(reading, NotFound):
        raise reading
    return reading


def read_many(
    places: Collection[Place], limit: int = DEFAULT_EVENTS, page_bytes: int = PAGE_BYTES
) -> dict[Place, Reading]:
    """For each place: the next events, or a snapshot if there is no cursor or it can't be continued."""
    known = heads({task_id for task_id, _ in places})
    if overdue := [task_id for task_id, head in known.items() if head.overdue]:
        for task_id in overdue:
            settle_hurriedly(task_id)
        known |= heads(overdue)

    # A range starts at the cursor's own event, to compare its mark.
    ranges = {
        (task_id, after.seq, min(head.seq, after.seq + limit))
        for task_id, after in places
        if after and (head := known.get(task_id)) and after.seq < head.seq and not head.pruned
    }
    stored = _read_ranges(list(ranges), page_bytes)
    readings: dict[Place, Reading] = {}
    for task_id, after in places:
        try:
            if task_id not in known:
                raise missing(task_id)
            rows = stored[task_id, after.seq] if after else {}
            readings[task_id, after] = _continue(task_id, after, known[task_id], rows, limit)
        except NotFound as error:
            readings[task_id, after] = error
    return readings


def _continue(
    task_id: UUID, after: Cursor | None, head: Head, stored: dict[int, str], limit: int
) -> Page | Snapshot:
    if after is None:
        return read_snapshot(task_id, settle=False)
    mark = head.mark if after.seq == head.seq else Cursor.of(after.seq, stored.get(after.seq, "")).mark
    if after.seq > head.seq or (after.mark and mark and after.mark != mark):
        return _reset(task_id, after, "forked")
    if after.seq == head.seq:
        return Page(task_id, [], head.cursor, head)
    bodies = []
    for seq in range(after.seq + 1, min(head.seq, after.seq + limit) + 1):
        if (body := stored.get(seq)) is None:
            break
        bodies.append(body)
    if bodies:
        return Page(task_id, bodies, Cursor.of(after.seq + len(bodies), bodies[-1]), head)
    # Pruning may have begun since the head was read.
    return _reset(task_id, after, "pruned" if heads([task_id]).get(task_id, head).pruned else "missing")


def _reset(task_id: UUID, after: Cursor, reason: str) -> Snapshot:
    incidents.note(task_id, "reset", after.seq, reason)
    return read_snapshot(task_id, reason, settle=False)


def _read_ranges(ranges: list[_Range], page_bytes: int) -> _Stored:
    db = sql.connection()
    stored: _Stored = defaultdict(dict)
    for start in range(0, len(ranges), _RANGES_PER_QUERY):
        batch = ranges[start : start + _RANGES_PER_QUERY]
        targets = [stored[task_id, first] for task_id, first, _ in batch]
        for index, seq, body in sql.fetch(db, _select_ranges(db, batch, page_bytes)):
            targets[index][seq] = body
    return stored


def _select_ranges(db: sql.Connection, ranges: list[_Range], page_bytes: int) -> sql.Statement:
    table = Event._meta.db_table

    def select(index: object, task: str, first: object, last: object) -> str:
        return (
            f"SELECT {index}, seq, body FROM {table} "
            f"WHERE task_id = {task} AND seq BETWEEN {first} AND {last} AND start < "
            f"(SELECT start + {page_bytes} FROM {table} WHERE task_id = {task} AND seq = {first} + 1)"
        )

    if db.vendor == "postgresql" and len(ranges) > 1:
        # Planned once for all ranges. OFFSET keeps the planner from trading the index for a join.
        wanted = "unnest(%s::uuid[], %s::bigint[], %s::bigint[]) WITH ORDINALITY AS r(task, low, high, n)"
        text = f"SELECT e.* FROM {wanted}, LATERAL ({select('n - 1', 'task', 'low', 'high')} OFFSET 0) e"
        return text, [sql.array(column) for column in zip(*ranges, strict=True)]
    selects, params = [], []
    for index, (task_id, first, last) in enumerate(ranges):
        selects.append(select(index, "%s", first, last))
        params += [sql.to_db(db, task_id)] * 2
    return " UNION ALL ".join(selects), params
