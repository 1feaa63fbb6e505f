"""The peers' workload: one thread writes each task, and gives each committed event to both, in order."""

import time
from contextlib import suppress

import redis
from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.conf import settings
from django.contrib.auth.models import User
from django_eventstream import send_event

import taskevents
from tests.chaos.site.journal import Author, note_enqueue, true_time
from tests.chaos.site.outsiders import act_together

TIME_TO_CONNECT = 1


def broadcast(chance):
    called_at = true_time()
    task = taskevents.create("broadcast", owner=User.objects.get(), lease=15 * settings.CHAOS["lease"])
    note_enqueue(task, "broadcast", None, called_at)
    time.sleep(TIME_TO_CONNECT)
    sent = 0
    with taskevents.claim(task.id) as run:
        author = Author(task.id, run.attempt)
        for _ in range(30):
            with author.writing() as write:
                run.emit("fact", {"value": write("fact")})
            sent = tell_peers(task, sent)
            time.sleep(chance.uniform(0.05, 0.15))
    tell_peers(task, sent)


def tell_peers(task, after):
    for event in taskevents.replay(task.id, after):
        with suppress(redis.RedisError, OSError):
            async_to_sync(get_channel_layer().group_send)(
                str(task.id), {"type": "task.event", "body": event.body}
            )
        with suppress(redis.RedisError):  # The event is stored by then.
            send_event(str(task.id), "message", event.body, json_encode=False)
        after = event.seq
    return after


def main():
    act_together(*[broadcast] * 4)
