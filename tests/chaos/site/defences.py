"""Takes one defence out of the product, by patching. The client's buffer is removed in node/viewers.js."""

import asyncio
import dataclasses
import json
import os
import secrets
import sys
from importlib import import_module

import redis
import redis.asyncio
from django.db import connection
from django.db.models import QuerySet
from django.db.models.signals import post_migrate

from taskevents import Cancelled, Superseded, Suspended, payloads
from taskevents.live.consumer import TaskConsumer
from taskevents.live.hub import Hub
from taskevents.log import children, creation, locking, shortcut
from taskevents.log.append import Log
from taskevents.models import Task
from taskevents.worker import waits
from taskevents.worker.holder import Holder
from taskevents.worker.replay_state import ReplayState


def _patch(owner, name, substitute):
    """Fails if the product has renamed it."""
    original = getattr(owner, name)
    setattr(owner, name, substitute)
    return original


def replace(owner, name, substitute):
    """Also in every module that imported it by name."""
    original = _patch(owner, name, substitute)
    import_module("taskevents.jobs.delivery")
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("taskevents.") and vars(module).get(name) is original:
            setattr(module, name, substitute)


def remove_lock():
    """From both paths."""
    replace(QuerySet, "select_for_update", lambda rows, **options: rows)
    post_migrate.connect(_drop_primary_key)


def _drop_primary_key(**_):
    """It backs the lock up, by turning a race for a number into an IntegrityError."""
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE taskevents_event DROP CONSTRAINT IF EXISTS taskevents_event_pkey")


def remove_fence():
    locked, judge = locking.locked, Holder._judge
    replace(locking, "locked", lambda task, holder=None, **options: locked(task, **options))
    replace(locking, "evict", lambda db, holder: None)
    replace(Holder, "_judge", lambda run, _, holder, writes, *rest: judge(run, 0, run._holder, 0, *rest))


def remove_shortcut_lock():
    """The one statement still compares the row, but as it was when the statement began."""
    _patch(shortcut, "for_update", lambda rows, wait: rows)
    post_migrate.connect(_drop_primary_key)


def remove_shortcut_fence():
    """The one statement still locks the row, but writes whatever has become of it."""

    def any_version(task_id, *version):
        return locking.for_update(Task.objects.filter(pk=task_id), wait=False).values("pk")

    _patch(shortcut, "_unchanged", any_version)
    post_migrate.connect(_drop_primary_key)


def remove_commit_first():
    """Push events as they are written. An early doorbell alone shows nothing: the hub reads the database."""
    url, save, connect = os.environ["REDIS_URL"], Log.save, TaskConsumer.connect
    sender = redis.Redis.from_url(url)

    def save_and_push(log):
        save(log)
        events = [json.loads(column) for event in log.events for column in event if _is_body(column)]
        sender.publish("early", json.dumps({"op": "events", "task": str(log.id), "events": events}))

    async def forward(consumer):
        listener = redis.asyncio.Redis.from_url(url).pubsub(ignore_subscribe_messages=True)
        await listener.subscribe("early")
        async for message in listener.listen():
            await consumer.send(message["data"].decode())

    async def connect_and_forward(consumer):
        await connect(consumer)
        consumer.forwarding = asyncio.create_task(forward(consumer))

    replace(Log, "save", save_and_push)
    replace(TaskConsumer, "connect", connect_and_forward)


def _is_body(column):
    return isinstance(column, str) and column.startswith('{"seq":')


def remove_head_check():
    replace(Hub, "_compare", lambda hub, *args: None)


def remove_map_pairing():
    """With one fingerprint for every item, results are paired with items by position."""
    _patch(waits, "fingerprint_value", lambda item: "")


def remove_exact_results():
    _patch(waits, "prepare_exact_result", lambda *args: [])


def remove_stop_class():
    for stop_class in (Cancelled, Superseded, Suspended):
        stop_class.__bases__ += (Exception,)


def remove_once_name():
    _patch(ReplayState, "reserve_name", lambda state, slot, name: state._used_slots.setdefault(slot, None))


def remove_stored_answer():
    def get_random_reply(answer):
        return dataclasses.replace(get_reply(answer), value=secrets.token_hex(6))

    get_reply = _patch(waits.Answer, "outcome", get_random_reply)


def remove_descendants():
    def find_uncancelled_children(parent_id, limit):
        uncancelled = Task.objects.filter(parent=parent_id, cancel_requested=False).active()
        return iter(uncancelled.values_list("pk", flat=True)[:limit])

    _patch(children, "_find_uncancelled_descendants", find_uncancelled_children)


def remove_key_identity():
    def set_key(task, key):
        task.key, task.active_key = key, payloads.digest(task.name, str(task.owner_id), task.scope, key)

    replace(creation, "set_key", set_key)


REMOVERS = {
    "lock": remove_lock,
    "fence": remove_fence,
    "shortcut-lock": remove_shortcut_lock,
    "shortcut-fence": remove_shortcut_fence,
    "commit-first": remove_commit_first,
    "head-check": remove_head_check,
    "buffer": lambda: None,
    "map-pairing": remove_map_pairing,
    "exact-results": remove_exact_results,
    "stop-class": remove_stop_class,
    "once-name": remove_once_name,
    "stored-answer": remove_stored_answer,
    "descendants": remove_descendants,
    "key-identity": remove_key_identity,
}
