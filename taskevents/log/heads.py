"""Where each task stands, read without a lock."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, QuerySet

from taskevents.log import sql
from taskevents.log.cursors import Cursor
from taskevents.models import ENDINGS, Task, overdue_conditions


class Head(NamedTuple):
    seq: int
    mark: str
    status: str
    pruned: bool
    overdue: bool

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.seq, self.mark)

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS


def is_overdue() -> ExpressionWrapper[Any]:
    return ExpressionWrapper(reduce(operator.or_, overdue_conditions()), BooleanField())


def _query(tasks: QuerySet[Task]) -> QuerySet[Any, Any]:
    return tasks.values_list("id", "head", "mark", "status", "pruned", is_overdue())


def heads(task_ids: Iterable[UUID]) -> dict[UUID, Head]:
    rows = sql.select_among(sql.connection(), _query, task_ids)
    return {sql.from_db(task_id): Head(*columns) for task_id, *columns in rows}
