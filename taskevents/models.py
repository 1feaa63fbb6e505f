"""Storage. Read these models freely; write only through the API, which holds the task's lock.

No foreign key has a constraint or cascades. Users may live in another database, a child must not lock its
parent, and Django's cascade would load every event; `log.deletion` removes what belongs to a task.
"""

from __future__ import annotations

import json
import uuid
from datetime import datetime
from functools import cached_property
from typing import Any, Self, cast

from django.apps import apps
from django.conf import settings
from django.db import models, router
from django.db.models import Exists, OuterRef, Q
from django.utils.module_loading import import_string
from django.utils.translation import gettext_lazy as _

from taskevents.clock import Clock
from taskevents.conf import options
from taskevents.fields import ExactField, NameField, ProseField
from taskevents.payloads import MAX_NAME

_LOOSE: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False}
_OPTIONAL: dict[str, Any] = {**_LOOSE, "null": True, "blank": True, "db_index": False}


class Status(models.TextChoices):
    PENDING = "pending", _("Queued")
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting")
    COMPLETED = "completed", _("Completed")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")


ACTIVE = ("pending", "running", "waiting")
ENDINGS = ("completed", "failed", "cancelled")


def database() -> str:
    """The alias for every query of ours, reads too: a replica may lag."""
    return router.db_for_write(Task)


def subject_columns(subject: models.Model) -> dict[str, str]:
    model = subject._meta.concrete_model or type(subject)
    return {"subject_type": model._meta.label_lower, "subject_id": str(subject.pk)}


def overdue_conditions() -> list[Q]:
    """Each reason for which a task needs settling."""
    silent = Q(holder__lease_until__lt=Clock()) | Q(
        holder__cancel_request__isnull=False, cancel_requested=False
    )
    return [
        Q(due_at__lte=Clock()),
        Q(status__in=ACTIVE[1:]) & silent,
        Q(Exists(Task.objects.filter(uncounted_by=OuterRef("pk")))),
    ]


class TaskQuerySet(models.QuerySet["Task"]):
    def visible_to(self, user: Any) -> Self:
        return cast("Self", import_string(options().POLICY)().visible(user, self))

    def waiting_for(self, user: Any) -> Self:
        """Tasks with an open prompt that is addressed to `user`."""
        asked = Assignee.objects.matching(user).filter(prompt__status="open")
        return self.active().filter(pk__in=asked.values("task"))

    def about(self, subject: models.Model) -> Self:
        return self.filter(**subject_columns(subject))

    def active(self) -> Self:
        return self.filter(status__in=ACTIVE)


class Task(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = NameField(_("name"), max_length=MAX_NAME)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, related_name="taskevents_tasks", **_OPTIONAL)
    # The key of a deleted owner, on a task that is kept until it has ended and run its `on_end`.
    former_owner = models.CharField(max_length=255, null=True, blank=True, db_index=True)
    scope = ExactField(_("scope"), max_length=MAX_NAME, blank=True)
    subject_type = models.CharField(max_length=MAX_NAME, blank=True)
    subject_id = ExactField(max_length=MAX_NAME, blank=True)
    key = ExactField(_("key"), max_length=MAX_NAME, blank=True)
    active_key = models.CharField(max_length=32, null=True, unique=True)  # Cleared by the ending.
    retry_of = models.ForeignKey("self", related_name="retries", **{**_OPTIONAL, "db_index": True})

    job = NameField(_("job"), max_length=2 * MAX_NAME, blank=True)  # A dotted path.
    queue = NameField(_("queue"), max_length=MAX_NAME, blank=True)
    max_attempts = models.PositiveIntegerField(default=1)
    lease = models.FloatField(default=60)
    timeout = models.FloatField(null=True, blank=True)
    deadline = models.DateTimeField(_("deadline"), null=True, blank=True)

    parent = models.ForeignKey("self", related_name="children", **_OPTIONAL)
    batch = models.CharField(max_length=32, blank=True)  # Which `map` of the parent made this child.
    position = models.PositiveIntegerField(default=0)
    counted_as = models.CharField(max_length=9, blank=True)  # The status that the parent last heard of.
    uncounted_by = models.UUIDField(null=True, db_index=True)  # The parent, while that is out of date.

    status = models.CharField(_("status"), max_length=9, choices=Status, default="pending")
    cancel_requested = models.BooleanField(default=False)
    attempt = models.PositiveIntegerField(default=0)
    holder = models.ForeignKey("Attempt", related_name="+", **_OPTIONAL)  # The fence.
    reported = models.PositiveBigIntegerField(default=0)  # How many of the holder's reports are written.
    writes = models.PositiveBigIntegerField(default=0)  # Its transactions; too few means a restore.
    head = models.PositiveBigIntegerField(default=0)
    mark = models.CharField(max_length=6, blank=True)
    size = models.PositiveBigIntegerField(default=0)  # Bytes in all events.
    state_json = models.TextField(default="{}")
    ledger_json = models.TextField(default="{}")
    due_at = models.FloatField(null=True, db_index=True)  # The ledger's earliest timer.

    created_at = models.DateTimeField(_("created"))
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    ended_at = models.DateTimeField(_("ended"), null=True, blank=True)
    pruned = models.BooleanField(default=False)

    objects = TaskQuerySet.as_manager()

    is_new = False  # True on the task that `create` or `enqueue` has just made.

    class Meta:
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view", "change", "delete")
        permissions = [("view_diagnostics", "Can view tracebacks and captured logs")]
        indexes = [
            models.Index(fields=["created_at"], name="taskevents_created"),
            models.Index(fields=["ended_at"], name="taskevents_ended"),
            models.Index(fields=["status", "created_at"], name="taskevents_status"),
            models.Index(fields=["owner", "created_at"], name="taskevents_owner"),
            models.Index(fields=["name", "created_at"], name="taskevents_name"),
            models.Index(fields=["key"], name="taskevents_key"),
            models.Index(fields=["parent", "batch", "position"], name="taskevents_parent"),
            models.Index(fields=["subject_id", "subject_type"], name="taskevents_subject"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {str(self.id)[:8]}"

    @property
    def state(self) -> dict[str, Any]:
        """The state when this row was read, without its text. `taskevents.snapshot` has it all."""
        return cast("dict[str, Any]", json.loads(self.state_json))

    @cached_property
    def subject(self) -> models.Model | None:
        if not self.subject_type:
            return None
        model: type[models.Model] = apps.get_model(self.subject_type)
        return model._default_manager.filter(pk=self.subject_id).first()


class Attempt(models.Model):
    """One try and its lease. How it ended is in the log, so no long transaction ever locks this row."""

    id = models.BigIntegerField(primary_key=True)  # Random, so a restored database never repeats one.
    task = models.ForeignKey(Task, related_name="attempts", db_index=False, **_LOOSE)
    number = models.PositiveIntegerField()
    worker = NameField(max_length=MAX_NAME)
    started_at = models.DateTimeField()
    renewed_at = models.FloatField()
    lease_until = models.FloatField()
    suspect = models.BooleanField(default=False)
    cancel_request = models.TextField(null=True)  # Left by a cancel that found the task locked.

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["task", "number"], name="taskevents_attempt_number")]

    def __str__(self) -> str:
        return f"Attempt {self.number} of {self.task_id}"


class Kind(models.TextChoices):
    """Families of event types, so that one index finds any of them in a long log."""

    LIFECYCLE = "lifecycle", _("Lifecycle")
    PROGRESS = "progress", _("Progress")
    TEXT = "text", _("Text")
    LOG = "log", _("Log")
    ERROR = "error", _("Error log")
    METRIC = "metric", _("Metrics")
    STEP = "step", _("Steps")
    PROMPT = "prompt", _("Prompts")
    FACT = "fact", _("Facts")
    DATA = "data", _("Data")
    CHILDREN = "children", _("Children")


class Event(models.Model):
    pk = models.CompositePrimaryKey("task_id", "seq")
    task = models.ForeignKey(Task, related_name="events", db_index=False, **_LOOSE)
    seq = models.PositiveBigIntegerField()
    start = models.PositiveBigIntegerField()  # Bytes in the events before it, which bounds a page's size.
    kind = models.CharField(max_length=9, choices=Kind)
    type = NameField(max_length=MAX_NAME)
    attempt = models.PositiveIntegerField()
    body = models.TextField()  # The JSON that every viewer gets, byte for byte.
    key = models.CharField(max_length=32, null=True)  # A digest of the id, if the caller chose one.
    by = models.ForeignKey(settings.AUTH_USER_MODEL, related_name="+", **_OPTIONAL)
    diagnostics = ProseField(null=True)  # For operators. No viewer path reads it.

    is_new = False  # True on the event that `emit` has just written.

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["task", "key"], name="taskevents_event_key")]
        indexes = [models.Index(fields=["task", "kind", "seq"], name="taskevents_event_kind")]

    def __str__(self) -> str:
        return f"{self.seq} {self.type}"

    @cached_property
    def _parsed(self) -> dict[str, Any]:
        return cast("dict[str, Any]", json.loads(self.body))

    def as_dict(self) -> dict[str, Any]:
        return self._parsed

    @property
    def id(self) -> str:
        return str(self._parsed["id"])

    @property
    def cursor(self) -> str:
        return str(self._parsed["cursor"])

    @property
    def at(self) -> datetime:
        return datetime.fromisoformat(self._parsed["at"])

    @property
    def data(self) -> Any:
        return self._parsed.get("data")


class Saved(models.Model):
    """A value too big for the task's row: the job's call, the checkpoint, a `once` result, pruned text."""

    pk = models.CompositePrimaryKey("task_id", "slot")
    task = models.ForeignKey(Task, related_name="+", db_index=False, **_LOOSE)
    slot = models.CharField(max_length=32)
    value = models.TextField()
    metadata = models.TextField(null=True)  # JSON: which call the value belongs to, or why it is missing.

    class Meta:
        default_permissions = ()


class Prompt(models.Model):
    """A question. One that is still `open` when its task ends is closed with it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    task = models.ForeignKey(Task, related_name="prompts", db_index=False, **_LOOSE)
    name = NameField(max_length=MAX_NAME)
    question = models.CharField(max_length=32)  # A digest, by which a later attempt finds its answer.
    status = models.CharField(max_length=8, default="open")  # open, answered or expired
    value_json = models.TextField()  # The default, until there is an answer.
    answered_by = models.ForeignKey(settings.AUTH_USER_MODEL, related_name="+", **_OPTIONAL)
    asked_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["task", "question"], name="taskevents_question")]


class AssigneeQuerySet(models.QuerySet["Assignee"]):
    def matching(self, user: Any) -> Self:
        if not is_signed_in(user):
            return self.none()
        if getattr(user, "is_superuser", False):
            return self.filter(Q(user=user.pk) | Q(permission__isnull=False))
        held = user.get_all_permissions() if hasattr(user, "get_all_permissions") else ()
        return self.filter(Q(user=user.pk) | Q(permission__in=sorted(held)))


def is_signed_in(user: Any) -> bool:
    return getattr(user, "pk", None) is not None and getattr(user, "is_active", True)


class Assignee(models.Model):
    """Who may answer a prompt: one user, or the holders of a permission."""

    task = models.ForeignKey(Task, related_name="+", **_LOOSE)
    prompt = models.ForeignKey(Prompt, related_name="assignees", **_LOOSE)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, related_name="+", **{**_OPTIONAL, "db_index": True})
    permission = models.CharField(max_length=MAX_NAME, null=True, db_index=True)

    objects = AssigneeQuerySet.as_manager()

    class Meta:
        default_permissions = ()


class Incident(models.Model):
    """Trouble that is no part of the sequence, counted at the seq where it happened."""

    class Kind(models.TextChoices):
        UNPUSHED = "unpushed", _("No push came")
        REPLAYED = "replayed", _("A viewer had to replay")
        RESET = "reset", _("A viewer was reset")
        REFUSED = "refused", _("Refused write")
        DUPLICATE = "duplicate", _("Duplicate dropped")
        MISSING = "missing", _("Missing rows")  # `count` of them, from `seq` on. `log.audit` finds these,
        FAULTY = "faulty", _("Faulty log")  # and these.

    task = models.ForeignKey(Task, related_name="incidents", db_index=False, **_LOOSE)
    kind = models.CharField(max_length=9, choices=Kind)
    seq = models.PositiveBigIntegerField()
    count = models.PositiveBigIntegerField()
    detail = ProseField()
    last_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["task", "kind", "seq"], name="taskevents_incident_once")
        ]
        indexes = [models.Index(fields=["kind", "last_at"], name="taskevents_incident_kind")]
