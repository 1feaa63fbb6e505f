"""Doing a task's work over HTTP. It needs no database and no Django settings."""

from taskevents.remote.claiming import claim
from taskevents.remote.link import Refused, Unreachable
from taskevents.remote.run import RemoteRun

__all__ = ["Refused", "RemoteRun", "Unreachable", "claim"]
