"""The things that a run can wait for: an answer, or the children of a map."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, Protocol
from uuid import UUID

from django.db.models import OuterRef, Subquery

from taskevents import exact, payloads
from taskevents.exceptions import ChildFailed, InvalidPayload, ReplayError
from taskevents.fingerprints import fingerprint_value
from taskevents.log import attempts, children, creation, prompts, sql
from taskevents.log.append import Log
from taskevents.log.creation import Draft, user_id
from taskevents.models import Saved, Task, database

MAX_CHILDREN = 100_000
OWNER = sentinel("OWNER")  # The default of `to`.
_CHILDREN_PER_QUERY = 1000


class Wait(Protocol):
    key: str

    def is_over(self, log: Log) -> bool:
        """Set up what is waited for, unless that has been done, and look at it."""

    def outcome(self) -> Any: ...


class ChildJob(Protocol):
    def draft(self, args: tuple[Any, ...], kwargs: dict[str, Any], parent: Task | None = None) -> Draft: ...

    def has_path(self, path: str) -> bool: ...


def question(task: Task, name: str, data: Any, to: Any, timeout: Any, default: Any) -> prompts.Question:
    permission, users = None, [task.owner_id]
    if to is None:
        raise InvalidPayload("to is None, so nobody could answer. To ask the task's owner, omit it.")
    if isinstance(to, str):
        permission, users = payloads.name(to.strip(), "to"), []
        if "." not in permission or not permission.partition(".")[0].isidentifier():
            raise InvalidPayload(f"to must be users, or a permission such as 'app.approve', not {to!r}.")
    elif to is not OWNER:
        many = not hasattr(to, "pk") and isinstance(to, Iterable)
        users = [user_id(user, "to") for user in (to if many else [to])]
        if all(user is None for user in users):
            raise InvalidPayload("to has no users, so nobody could answer.")
    prompts.check_choices(cleaned := payloads.clean(data, "data"))
    return prompts.Question(
        name=payloads.name(name, "A prompt's name"),
        data=cleaned,
        users=sorted({user for user in users if user is not None}),
        permission=permission,
        timeout=None if timeout is None else payloads.seconds(timeout, "timeout"),
        default=payloads.clean(default, "default"),
    )


class Answer:
    def __init__(self, asked: prompts.Question, digest: str, data: Any, default: Any) -> None:
        self.default = default
        self.choices = list(data["choices"]) if prompts.get_choices(asked.data) else []
        self.asked = asked
        self.digest = digest
        self.key = ""

    def is_over(self, log: Log) -> bool:
        self.prompt = prompts.ask(log, self.asked, self.digest)
        self.key = str(self.prompt.id)
        return self.prompt.status != "open"

    def outcome(self) -> prompts.Reply:
        """A choice or the default comes back as the job gave it, not as its JSON."""
        reply = prompts.Reply.to(self.prompt)
        if reply.expired:
            values, originals = [self.asked.default], [self.default]
        else:
            values, originals = prompts.get_choices(self.asked.data), self.choices
        index = prompts.find_value(values, reply.value)
        return reply if index is None else replace(reply, value=originals[index])


class Children:
    def __init__(self, parent: Task, name: str, job: ChildJob, items: Iterable[Any]) -> None:
        if not hasattr(job, "draft"):
            raise InvalidPayload(f"map needs a function decorated with @taskevents.job, not {job!r:.60}.")
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise InvalidPayload(f"items must be a list, or another iterable of values, not {items!r:.60}.")
        self.parent, self.name = parent, payloads.name(name, "A map's name")
        self.key = payloads.digest("map", self.name)
        self.saved = Saved.objects.using(database()).filter(task=parent.id, slot=self.key)
        self.job = job
        self.drafts: list[Draft] = []
        self.fingerprints: list[str] = []
        has_children = self.saved.exists()
        for position, item in enumerate(items):
            if position == MAX_CHILDREN:
                raise InvalidPayload(f"A map has at most {MAX_CHILDREN:,} items; pass them in chunks.")
            self.fingerprints.append(fingerprint_value(item))
            if has_children:
                continue
            self.drafts.append(draft := job.draft((item,), {}, parent))
            child = draft.task
            child.batch, child.position, child.active_key = self.key, position, None
            child.counted_as, child.uncounted_by = "pending", None

    def is_over(self, log: Log) -> bool:
        if stored := self.saved.first():
            children.restore_bar(log, int(stored.value))
        else:
            self.saved.create(task_id=log.id, slot=self.key, value=str(len(self.drafts)))
            if self.drafts:
                creation.insert(log.db, self.drafts, log.now)
                log.ledger.maps[self.key] = [0, len(self.drafts)]
                children.count(log, [("pending", "", self.key)] * len(self.drafts))
        children.tally(log)
        return children.is_over(log, self.key)

    def _read_children(self, total: int) -> Iterator[Any]:
        def select(slot: str, column: str) -> Subquery:
            return Subquery(Saved.objects.filter(task=OuterRef("pk"), slot=slot).values(column))

        rows = (
            Task.objects.using(database())
            .filter(parent=self.parent.id, batch=self.key)
            .annotate(call=select("call", "value"), result=select("result", "value"))
            .annotate(metadata=select("result", "metadata"))
            .order_by("position")
            .values_list("job", "status", "state_json", "call", "result", "metadata", named=True)
        )
        for start in range(0, total, _CHILDREN_PER_QUERY):
            yield from rows.filter(position__range=(start, start + _CHILDREN_PER_QUERY - 1))

    def _build_items_error(self, difference: str) -> ReplayError:
        return ReplayError(
            f"An earlier attempt started map({self.name!r}) with other items: {difference}. Fix the items "
            'first, as in items = run.once("items", lambda: list(queryset.values_list("pk", flat=True))).'
        )

    def outcome(self) -> list[Any]:
        """Children are matched to items by value, since this attempt may have the items in another order."""
        total = int(self.saved.get().value)
        if total != len(self.fingerprints):
            raise self._build_items_error(f"it had {total:,}, and this one has {len(self.fingerprints):,}")
        indexes: defaultdict[str, deque[int]] = defaultdict(deque)
        for index, fingerprint in enumerate(self.fingerprints):
            indexes[fingerprint].append(index)
        results, failed, has_path = [None] * total, set(range(total)), cache(self.job.has_path)
        for child in self._read_children(total):
            if not has_path(child.job):
                raise ReplayError(f"An earlier attempt started map({self.name!r}) with the job {child.job}.")
            (item,), _ = exact.loads(child.call)
            if not (matching := indexes[fingerprint_value(item)]):
                raise self._build_items_error(f"this one lacks {item!r:.60}")
            index = matching.popleft()
            if child.status == "completed":
                if child.metadata:
                    raise ReplayError(
                        f"map({self.name!r}), item {item!r:.60}: {json.loads(child.metadata)['error']}"
                    )
                results[index] = (
                    exact.loads(child.result) if child.result else json.loads(child.state_json)["result"]
                )
                failed.remove(index)
        if failed:
            raise ChildFailed(
                f"{len(failed)} of {total} parts of {self.name} did not complete.", sorted(failed), results
            )
        return results


def prepare_exact_result(task_id: UUID, result: Any, cleaned: Any) -> list[sql.Statement]:
    """The statements that store a child's result for `map`, if the state's JSON would change it."""
    value, metadata = "null", None
    try:
        if (value := exact.dumps(result, "The child's result")) == payloads.encode(cleaned):
            return []
    except InvalidPayload as error:
        metadata = payloads.encode({"error": str(error)})
    return attempts.build_insert(sql.connection(), task_id, "result", value, metadata)
