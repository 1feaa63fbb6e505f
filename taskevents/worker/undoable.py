from __future__ import annotations

from collections.abc import Callable

from taskevents.aside import call_outside_loop
from taskevents.log.sql import Connection, is_in_test_case


class Undoable[T]:
    """A value in memory that follows a transaction: a change shows at once, and a rollback undoes it.

    Django has no hook for a rollback, but one discards the commit hooks that were registered under it. So
    does an earlier hook that raises, or a commit whose answer is lost. `reload` then reads the stored value.
    """

    def __init__(self, value: T, reload: Callable[[], T] | None = None) -> None:
        self._committed = value
        self._reload = reload
        self._pending: list[tuple[Connection, Callable[[], None], T]] = []

    def set(self, db: Connection, value: T) -> None:
        def commit() -> None:
            self._committed = value
            self._pending = [change for change in self._pending if change[0] is not db]

        self._pending.append((db, commit, value))
        db.on_commit(commit)

    def get(self) -> T:
        for db, commit, value in reversed(pending := self._pending):
            if any(hook is commit for _, hook, _ in reversed(db.run_on_commit)):
                return value
        if self._reload and pending and not any(is_in_test_case(db) for db, _, _ in pending):
            stored = call_outside_loop(self._reload)
            if self._pending is pending:  # No other thread has committed meanwhile.
                self._committed, self._pending = stored, []
        return self._committed
