"""Live progress for long-running Django work that is never wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from taskevents.exceptions import *  # noqa: F403

if TYPE_CHECKING:
    from taskevents.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        # The rest needs the models, and Django imports this package before they can be loaded.
        if name in ("remote", "testing"):
            return import_module(f"taskevents.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'taskevents' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module("taskevents.public"), name)
        return value


_LAZY = {
    "Job", "Reply", "Run", "Snapshot", "aanswer", "acancel", "acreate", "aemit", "afollow", "answer",
    "areplay", "aretry", "arevoke_tokens", "asnapshot", "asweep", "cancel", "claim", "create", "emit",
    "follow", "job", "replay", "retry", "revoke_tokens", "snapshot", "sweep", "token", "worker_token",
}  # fmt: skip
