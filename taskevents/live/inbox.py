"""Finding the users who have a new task or prompt, for the tray."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from taskevents.clock import as_datetime
from taskevents.log import creation, sql
from taskevents.models import Assignee, Task

EVERYONE = "*"
_OVERLAP = timedelta(seconds=5)  # A row shows only when its transaction commits, some time after its date.


class Inbox:
    def __init__(self) -> None:
        self._seen: set[tuple[Any, Any]] = set()

    def changed_users(self) -> set[str]:
        db = sql.connection()
        since = as_datetime(creation.now(db)) - _OVERLAP
        tasks = Task.objects.using(db.alias).filter(created_at__gte=since, owner__isnull=False, parent=None)
        asked = Assignee.objects.using(db.alias).filter(prompt__asked_at__gte=since)
        recent = {*tasks.values_list("pk", "owner"), *asked.values_list("prompt", "user")}
        new, self._seen = recent - self._seen, recent
        return {EVERYONE if user is None else str(user) for _, user in new}
