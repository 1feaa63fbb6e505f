"""The names on `taskevents` that need Django to be set up."""

from taskevents.jobs.definition import Job, job, retry
from taskevents.log.commands import answer, cancel, emit
from taskevents.log.creation import create
from taskevents.log.prompts import Reply
from taskevents.log.replay import afollow, areplay, follow, replay
from taskevents.log.settle import sweep
from taskevents.log.snapshots import Snapshot, snapshot
from taskevents.tokens import revoke_tokens, token, worker_token
from taskevents.twins import twin
from taskevents.worker.claim import claim
from taskevents.worker.run import Run

aanswer = twin(answer)
acancel = twin(cancel)
acreate = twin(create)
aemit = twin(emit)
aretry = twin(retry)
arevoke_tokens = twin(revoke_tokens)
asnapshot = twin(snapshot)
asweep = twin(sweep)

__all__ = [
    "Job", "Reply", "Run", "Snapshot", "aanswer", "acancel", "acreate", "aemit", "afollow", "answer",
    "areplay", "aretry", "arevoke_tokens", "asnapshot", "asweep", "cancel", "claim", "create", "emit",
    "follow", "job", "replay", "retry", "revoke_tokens", "snapshot", "sweep", "token", "worker_token",
]  # fmt: skip
