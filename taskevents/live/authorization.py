"""The hub's checks of who may watch what, in batches."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from taskevents import access, tokens
from taskevents.live.lane import Database
from taskevents.live.viewer import Subscription
from taskevents.log.pages import Page, Reading

Admission = tuple[Subscription, str, float]  # With the user's key, and when their ticket expires.
Subscribe = Callable[[Subscription], None]


class Rights(NamedTuple):
    visible: set[UUID]
    assigned: set[UUID]  # The user may be able to see these only because of an open prompt.
    closed_prompts: dict[UUID, list[dict[str, Any]]]


def load_rights(requested: dict[str, set[UUID]]) -> dict[str, Rights]:
    by_user = {user: requested[str(user.pk)] for user in tokens.load_users(requested)}
    granted, assigned = access.admitted(by_user), access.find_assigned_tasks(by_user)
    return {key: Rights(set(), set(), {}) for key in requested} | {
        str(user.pk): Rights(
            granted[user], assigned[user], access.get_closed_prompts(user, task_ids - granted[user])
        )
        for user, task_ids in by_user.items()
    }


async def _refuse_forbidden(database: Database, requests: Collection[tuple[Subscription, str]]) -> None:
    requested = defaultdict(set)
    for subscription, user in requests:
        requested[user].add(subscription.task)
    try:
        rights = await database.call(load_rights, requested)
    except Exception:  # The site's policy may fail for one user only.
        rights = {}
        for user, task_ids in requested.items():
            with suppress(Exception):  # Database has logged it.
                rights |= await database.call(load_rights, {user: task_ids})
    for subscription, user in requests:
        task, viewer = subscription.task, subscription.viewer
        if not subscription.active:
            continue
        if user not in rights:
            viewer.turn_away()
        elif task in rights[user].visible:
            subscription.assignee = user if task in rights[user].assigned else None
        else:
            code = "token_expired" if subscription.lapsed else "not_found"
            viewer.refuse(
                subscription, **access.describe_refusal(task, code, rights[user].closed_prompts.get(task))
            )


def _grant_until(subscription: Subscription, expires: float, subscribe: Subscribe) -> None:
    if subscription.active and not subscription.viewer.closing:
        is_first, subscription.expires = not subscription.expires, expires
        if is_first:
            subscribe(subscription)


async def admit_users(database: Database, subscribe: Subscribe, admissions: list[Admission]) -> None:
    await _refuse_forbidden(database, [(subscription, user) for subscription, user, _ in admissions])
    for subscription, _, expires in admissions:
        _grant_until(subscription, expires, subscribe)


async def admit_tokens(database: Database, subscribe: Subscribe, subscriptions: list[Subscription]) -> None:
    revoked_at = await database.call(tokens.get_revocation_times, {each.task for each in subscriptions})
    for subscription in subscriptions:
        if subscription.active and (credential := subscription.token):
            if code := tokens.get_refusal_code(credential, revoked_at.get(subscription.task)):
                subscription.viewer.reject_token(subscription, code)
            else:
                _grant_until(subscription, credential.expires, subscribe)


def may_close_prompt(reading: Reading) -> bool:
    return not isinstance(reading, Page) or any('"prompts":' in body for body in reading.bodies)


async def recheck_assignees(database: Database, subscriptions: list[Subscription]) -> None:
    """Call this between a read and its delivery: a user who may still see a task may see what was read."""
    if requests := [(each, each.assignee) for each in subscriptions if each.assignee]:
        await _refuse_forbidden(database, requests)
