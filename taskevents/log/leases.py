from __future__ import annotations

from collections.abc import Collection
from contextlib import nullcontext

from taskevents.clock import Clock
from taskevents.log import sql
from taskevents.log.locking import Locked, writing
from taskevents.models import Attempt, database


def renew(holders: Collection[int], lease: float) -> None:
    """One statement, so a worker that freezes here holds no lock."""
    attempts = Attempt.objects.using(database()).filter(pk__in=holders)
    attempts.update(lease_until=Clock() + lease, renewed_at=Clock(), suspect=False)


def try_to_renew(holders: Collection[int], lease: float) -> bool:
    """False if SQLite's one lock is taken."""
    db = sql.connection()
    try:
        with writing(db, wait=False) if db.vendor == "sqlite" else nullcontext():
            renew(holders, lease)
    except Locked:
        return False
    return True
