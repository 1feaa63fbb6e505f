from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

from django.contrib.auth import get_user_model
from django.db import IntegrityError, models
from django.utils import timezone

from taskevents import payloads
from taskevents.clock import Clock, as_datetime
from taskevents.exceptions import Finished, InvalidPayload
from taskevents.log import lifecycle, shortcut, sql
from taskevents.log.append import EVENT_COLUMNS, ROW_COLUMNS, Log, Row
from taskevents.log.locking import missing, writing
from taskevents.log.settle import settle_before_reuse
from taskevents.models import ENDINGS, Event, Saved, Task, database, subject_columns
from taskevents.signals import log_changed


class TaskOptions(TypedDict, total=False):
    owner: Any
    subject: models.Model | None
    scope: Any
    key: Any
    parent: Any
    max_attempts: int
    lease: float | timedelta
    timeout: float | timedelta | None
    deadline: datetime | timedelta | float | None


@dataclass
class Draft:
    """A checked task that is not stored yet."""

    task: Task
    deadline: datetime | float | None = None  # A moment, or seconds from its creation.
    call: str | None = None
    on_end: bool = False
    by: Any = None
    note: str | None = None


def user_id(user: Any, label: str) -> Any:
    if user is None or getattr(user, "is_anonymous", False):
        return None
    if not isinstance(user, get_user_model()) or user.pk is None:
        raise InvalidPayload(f"{label} must be a saved user, not {user!r:.60}.")
    return user.pk


def check_option_names(options: Any, *also: str) -> None:
    known = [*TaskOptions.__annotations__, *also]
    if unknown := sorted(options.keys() - set(known)):
        raise TypeError(f"There is no option {unknown[0]!r}. The options are {', '.join(known)}.")


def draft(name: str, options: TaskOptions, parent: Task | None = None, job: str = "") -> Draft:
    check_option_names(options)
    task = Task(name=payloads.name(name, "name"), lease=payloads.seconds(options.get("lease", 60), "lease"))
    task.job = job
    if parent := parent or _load_parent(options.get("parent")):
        task.parent_id = task.uncounted_by = parent.id
        for inherited in ("owner_id", "former_owner", "scope", "subject_type", "subject_id"):
            setattr(task, inherited, getattr(parent, inherited))
    if options.get("owner") is not None:
        task.owner_id, task.former_owner = user_id(options["owner"], "owner"), None
        if task.owner_id is None and options.get("key") is not None:
            raise InvalidPayload(
                "A key can't be used with an anonymous owner: every visitor would get the same task. Put "
                "the session's key in the key and omit owner, or pass owner=None for one task for the site."
            )
    if (subject := options.get("subject")) is not None:
        if not isinstance(subject, models.Model) or subject.pk is None:
            raise InvalidPayload(f"subject must be a saved model instance, not {subject!r:.60}.")
        for column, value in subject_columns(subject).items():
            setattr(task, column, payloads.name(value, column))
    if options.get("scope") is not None:
        task.scope = payloads.name(options["scope"], "scope", blank=True)
    if options.get("key") is not None:
        set_key(task, payloads.name(options["key"], "key"))
    task.max_attempts = options.get("max_attempts", 1)
    if type(task.max_attempts) is not int or not 1 <= task.max_attempts <= 10**6:
        raise InvalidPayload(f"max_attempts must be from 1 to 1,000,000, not {task.max_attempts!r:.60}.")
    if options.get("timeout") is not None:
        task.timeout = payloads.seconds(options["timeout"], "timeout")
    deadline = options.get("deadline")
    if deadline is None or isinstance(deadline, datetime):
        return Draft(task, deadline)
    return Draft(task, payloads.seconds(deadline, "deadline, unless it is a datetime,"))


def set_key(task: Task, key: str) -> None:
    task.key = key
    origin = [task.job, str(task.parent_id)] if task.job or task.parent_id else []
    task.active_key = payloads.digest(task.name, str(task.owner_id), task.scope, key, *origin)


def _load_parent(given: Any) -> Task | None:
    if given is None:
        return None
    parent_id = payloads.task_id(given)
    if not (parent := Task.objects.using(database()).filter(pk=parent_id).first()):
        raise missing(parent_id)
    if parent.status in ENDINGS:
        raise Finished(f"The parent task {parent_id} has already ended: it is {parent.status}.")
    return parent


def create(name: str, **options: Unpack[TaskOptions]) -> Task:
    """Record a task for a worker to claim. With a `key`, an unfinished one is returned if there is one."""
    return store(draft(name, options))


def store(new: Draft) -> Task:
    db, key = sql.connection(), new.task.active_key
    same_key = Task.objects.using(db.alias).filter(active_key=key)
    for tries_left in range(5, -1, -1):
        if key and (existing := same_key.first()):
            # A dead task must not keep its key: nobody else may ever read it.
            if not settle_before_reuse(existing.id):
                return existing
            if existing := same_key.first():
                return existing
        try:
            with nullcontext() if shortcut.is_possible(db) else writing(db):  # There it is one statement.
                insert(db, [new], now(db))
            break
        except IntegrityError:
            # Another transaction took the key. Its task may even have ended by the time we look.
            if not key or not tries_left:
                raise
    return new.task


def now(db: sql.Connection) -> float:
    text, params = Clock().as_sql(None, db)
    return float(sql.fetch(db, (f"SELECT {text}", params))[0][0])


def insert(db: sql.Connection, drafts: Sequence[Draft], moment: float) -> None:
    logs = [_begin(db, new, moment) for new in drafts]
    calls = [(sql.to_db(db, new.task.id), "call", new.call) for new in drafts if new.call is not None]
    sql.run_together(
        db,
        sql.insert_objects(db, [new.task for new in drafts])
        + sql.inserts(db, Event, EVENT_COLUMNS, [log.events[0] for log in logs])
        + sql.inserts(db, Saved, ("task_id", "slot", "value"), calls),
    )
    for new, log in zip(drafts, logs, strict=True):
        new.task.is_new, new.task._state.adding, new.task._state.db = True, False, db.alias
        log_changed.send(Task, log=log)


def _begin(db: sql.Connection, new: Draft, moment: float) -> Log:
    task = new.task
    log = Log(db, task.id, Row(*(getattr(task, column) for column in ROW_COLUMNS)), moment)
    log.append("lifecycle", "task.created", set=lifecycle.INITIAL_STATE, by=new.by, diagnostics=new.note)
    ledger = log.ledger
    ledger.failures_left, ledger.timeout, ledger.on_end = task.max_attempts, task.timeout, new.on_end
    if isinstance(deadline := new.deadline, datetime):
        ledger.timers["deadline"] = (
            deadline if deadline.tzinfo else timezone.make_aware(deadline)
        ).timestamp()
    elif deadline is not None:
        ledger.timers["deadline"] = moment + deadline
    if deadline is not None:
        task.deadline = as_datetime(ledger.timers["deadline"])
    if task.uncounted_by:
        log.duties.add("born")
    lifecycle.send(log)
    log.pack()
    task.created_at = as_datetime(moment)
    vars(task).update(vars(log.row))
    return log
