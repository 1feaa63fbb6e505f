"""Signed strings: tokens for one task, and tickets for one user."""

import math
import time
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.contrib.auth import get_user_model
from django.core import signing
from django.db import router
from django.db.models import OuterRef, QuerySet, Subquery

from taskevents import payloads
from taskevents.conf import options
from taskevents.log import sql
from taskevents.log.locking import missing, writing
from taskevents.models import Saved, Task, is_signed_in

_REVOCATION_SLOT = "tokens_revoked_at"


class Credential(NamedTuple):
    """The content of a signed string. The defaults stand for one that is not valid."""

    subject: str = ""
    expires: float = 0
    issued: float = 0  # A token of format 1 has no time of issue.
    revocable: bool = True


def sign(purpose: str, subject: str, age: float, *, revocable: bool = True) -> str:
    now = time.time()
    credential = Credential(subject, round(now + age, 2), now, revocable)
    return signing.Signer(salt=f"taskevents.{purpose}").sign_object(credential)


def unsign(purpose: str, signed: Any) -> Credential:
    if not isinstance(signed, str) or not signed.isascii() or len(signed) > 1000:
        return Credential()
    try:
        return Credential(*signing.Signer(salt=f"taskevents.{purpose}").unsign_object(signed.strip()))
    except signing.BadSignature:
        return Credential()


def ticket(user: Any) -> str:
    return sign("ticket", str(user.pk), options().TICKET_AGE)


def token(task: Any, age: float | timedelta | None = None) -> str:
    """A signed string whose bearer may watch this one task, for an hour by default."""
    seconds = payloads.seconds(options().TOKEN_AGE if age is None else age, "age")
    return sign("token", payloads.task_id(task).hex, seconds)


def make_operator_token(task_id: UUID) -> str:
    """For the admin's pages, which renew it. It depends on the operator's right, not on the owner."""
    return sign("token", task_id.hex, options().TICKET_AGE, revocable=False)


def worker_token(task: Any, age: float | timedelta = timedelta(days=7)) -> str:
    """A signed string whose bearer may do this one task's work over HTTP. It gives no right to watch."""
    return sign("worker", payloads.task_id(task).hex, payloads.seconds(age, "age"))


def read_token(signed: Any, task_id: UUID, purpose: str = "token") -> Credential | None:
    """None unless this is a token for the task. It may have expired or been revoked."""
    credential = unsign(purpose, signed)
    return credential if credential.subject == task_id.hex else None


def revoke_tokens(task: Any) -> None:
    """End every token and worker token that has been made for the task. Later ones work."""
    task_id, db = payloads.task_id(task), sql.connection()
    with writing(db):  # Not on the task's row, which a worker's transaction may have locked.
        if not Task.objects.using(db.alias).filter(pk=task_id).exists():
            raise missing(task_id)
        Saved.objects.using(db.alias).update_or_create(
            task_id=task_id, slot=_REVOCATION_SLOT, defaults={"value": repr(time.time())}
        )


def _build_revocation_query(tasks: QuerySet[Task]) -> QuerySet[Any, Any]:
    revoked_at = Saved.objects.filter(task=OuterRef("pk"), slot=_REVOCATION_SLOT).values("value")
    return tasks.filter(former_owner=None).values_list("id", "owner", Subquery(revoked_at))


def get_revocation_times(task_ids: Collection[UUID]) -> dict[UUID, float]:
    """For each task, the time up to which its tokens are revoked.

    A task that is gone, or whose owner is deactivated or deleted, is left out: none of its tokens is valid.
    """
    rows = sql.select_among(sql.connection(), _build_revocation_query, task_ids)
    if not rows:
        return {}
    to_key = get_user_model()._meta.pk.to_python
    owner_ids = {to_key(owner_id) for _, owner_id, _ in rows if owner_id is not None}
    active_ids = {user.pk for user in load_users(owner_ids) if is_signed_in(user)}
    return {
        sql.from_db(task_id): float(revoked_at or -math.inf)
        for task_id, owner_id, revoked_at in rows
        if owner_id is None or to_key(owner_id) in active_ids
    }


def load_users(user_ids: Collection[Any]) -> QuerySet[Any]:
    model = get_user_model()  # A replica may not have a new user yet, and a refusal is final.
    return model._default_manager.using(router.db_for_write(model)).filter(pk__in=list(user_ids))


def get_refusal_code(credential: Credential, revoked_at: float | None) -> str | None:
    """The protocol's error code for a task's token, or None if the token is valid."""
    if credential.revocable:
        if revoked_at is None:
            return "not_found"
        if credential.issued <= revoked_at:
            return "token_expired"
    return "token_expired" if credential.expires <= time.time() else None


def check_tokens(signed_tokens: Mapping[UUID, Any], purpose: str = "token") -> dict[UUID, str | None]:
    """For each task, the error code for the token that came with it, or None if that is valid."""
    credentials = {
        pk: found for pk, signed in signed_tokens.items() if (found := read_token(signed, pk, purpose))
    }
    revoked_at = get_revocation_times(credentials)
    codes = {pk: get_refusal_code(credential, revoked_at.get(pk)) for pk, credential in credentials.items()}
    return {pk: codes.get(pk, "not_found") for pk in signed_tokens}
