"""How a parent hears of its children, and they of its cancellation. Neither waits for the other's lock."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q
from django.dispatch import receiver

from taskevents.aside import hurried, later
from taskevents.exceptions import NotFound
from taskevents.log import lifecycle, sql
from taskevents.log.append import Log
from taskevents.log.locking import Locked, for_update, locked
from taskevents.models import ACTIVE, ENDINGS, Task, database
from taskevents.signals import log_changed

PARENT_CANCELLED = "The parent task was cancelled."
_TALLY_BATCH = 500
_PATIENCE = 1.0
_INLINE_CANCELS = 50
_PARENTS_PER_QUERY = 500
_VISIT_AT_LEAST_EVERY = 20


@receiver(log_changed)
def _follow_up(log: Log, **_: Any) -> None:
    row = log.row
    if row.parent_id and ("born" in log.duties or row.status != log.before["status"]):
        # Only an ending can release a waiting parent, so only an ending is worth waiting to tell.
        log.after_commit(lambda: _tell(sql.from_db(row.parent_id), log.id, _PATIENCE if log.ended else 0))
    if "cascade" in log.duties:
        log.after_commit(lambda: _cancel_descendants(log.id))


def _tell(parent_id: UUID, child_id: UUID, patience: float) -> None:
    uncounted = Task.objects.using(database()).filter(pk=child_id, uncounted_by=parent_id)
    give_up = time.monotonic() + (0 if hurried.get() else patience)
    while True:
        try:
            with locked(parent_id, wait=False) as log:
                if child_id in tally(log):
                    return
        except NotFound:
            uncounted.update(uncounted_by=None)
        except Locked:
            pass
        if time.monotonic() >= give_up or not uncounted.exists():
            return
        time.sleep(0.005)


def tally(log: Log) -> list[UUID]:
    """Count the children whose status has changed since it was last counted, and return their ids."""
    tasks = Task.objects.using(log.db.alias)
    uncounted = for_update(tasks.filter(uncounted_by=log.id), wait=False)
    changed = list(uncounted.values_list("pk", "status", "counted_as", "batch")[:_TALLY_BATCH])
    if not changed:
        return []
    ids = [child[0] for child in changed]
    tasks.filter(pk__in=ids).update(counted_as=F("status"), uncounted_by=None)
    count(log, [child[1:] for child in changed])
    return ids


def count(log: Log, changes: list[tuple[str, str, str]]) -> None:
    """Apply (status, status last counted, batch) for some children. A blank status is a deleted child."""
    if log.row.cancel_requested and any(not before for _, before, _ in changes):
        lifecycle.cascade(log)
    if log.ended:
        return
    counts, maps = Counter(log.state["children"]), log.ledger.maps
    for status, before, batch in changes:
        counts[status] += 1
        counts[before] -= 1
        if batch in maps and before not in ENDINGS and (status in ENDINGS or not status):
            maps[batch][0] += 1
    effect: dict[str, Any] = {"children": {status: n for status, n in counts.items() if status and n > 0}}
    if any(batch in maps for _, _, batch in changes):
        current, total = map(sum, zip(*maps.values(), strict=True))
        message = (log.state["progress"] or {}).get("message", "")
        effect["progress"] = {"current": current, "total": total, "message": message}
    if any(log.state[key] != value for key, value in effect.items()):
        log.append("children", "task.children", set=effect)
    schedule_visit(log)
    over = [batch for batch, (ended, total) in maps.items() if ended == total]
    if len(over) == len(maps):
        maps.clear()  # Maps that overlap stay in the sum until the last one ends, so the bar never goes back.
    for batch in over:
        lifecycle.resume(log, batch)


def drop_deleted(log: Log) -> None:
    """Stop waiting for children that are gone, in case the deleting process never told the parent."""
    outstanding = Task.objects.using(log.db.alias).filter(
        Q(status__in=ACTIVE) | Q(uncounted_by=log.id), parent=log.id
    )
    unfinished = {status: n for status, n in log.state["children"].items() if status not in ENDINGS}
    if unfinished and not outstanding.exists():
        log.ledger.maps = {batch: [total, total] for batch, (_, total) in log.ledger.maps.items()}
        count(log, [("", status, "") for status in Counter(unfinished).elements()])


def schedule_visit(log: Log) -> None:
    """Often only the parent is watched, so reading it must now and then settle its children."""
    if log.state["children"].keys() - set(ENDINGS):
        log.ledger.timers.setdefault("visit", log.now + min(log.row.lease / 3, _VISIT_AT_LEAST_EVERY))
    else:
        log.ledger.timers.pop("visit", None)


def restore_bar(log: Log, total: int) -> None:
    """A job that runs again from the top may have moved the bar back on its way to a map that has ended."""
    progress = log.state["progress"] or {"current": 0, "total": None, "message": ""}
    if total and not log.ledger.maps and progress["current"] != progress["total"]:
        log.append(
            "children", "task.children", set={"progress": progress | {"current": total, "total": total}}
        )


def is_over(log: Log, batch: str) -> bool:
    ended, total = log.ledger.maps.get(batch, (0, 0))
    return ended == total


def _cancel_descendants(root_id: UUID) -> None:
    if not _cancel_free_descendants(root_id, _INLINE_CANCELS):
        later(_cancel_remaining_descendants, root_id)


def _cancel_remaining_descendants(root_id: UUID) -> None:
    """Most locks are brief. After that, the root's timer takes over."""
    for pause in (0.01, 0.05, 0.2, 0.5, 0):
        if _cancel_free_descendants(root_id):
            return
        time.sleep(pause)


def _find_uncancelled_descendants(root_id: UUID, limit: int | None) -> Iterator[UUID]:
    """Parents come before their children, which are read only afterwards. Ended tasks are traversed too."""
    tasks, parent_ids = Task.objects.using(database()), [root_id]
    while parent_ids:
        generation = tasks.filter(parent__in=parent_ids[-_PARENTS_PER_QUERY:])
        del parent_ids[-_PARENTS_PER_QUERY:]
        yield from generation.filter(cancel_requested=False).active().values_list("pk", flat=True)[:limit]
        parent_ids += generation.filter(Exists(tasks.filter(parent=OuterRef("pk")))).values_list(
            "pk", flat=True
        )


def _cancel_free_descendants(root_id: UUID, limit: int | None = None) -> bool:
    """True if none is left."""
    for task_id in islice(_find_uncancelled_descendants(root_id, limit), limit):
        with suppress(Locked, NotFound), locked(task_id, wait=False) as descendant:
            if not descendant.row.cancel_requested:
                lifecycle.cancel(descendant, None, PARENT_CANCELLED, force=False)
                descendant.ledger.timers.pop("cascade", None)  # This traversal covers its children.
                descendant.duties.discard("cascade")
    if any(_find_uncancelled_descendants(root_id, 1)):
        return False
    with suppress(Locked, NotFound), locked(root_id, wait=False) as root:
        root.ledger.timers.pop("cascade", None)
    return True
