import threading

from taskevents.aside import later
from tests.support.waiting import TIMEOUT


def test_follow_ups_do_not_pile_up_behind_a_slow_one():
    release, done, calls = threading.Event(), threading.Event(), []

    def visit(parent):
        calls.append(parent)

    later(release.wait, TIMEOUT)
    for parent in "abab":
        later(visit, parent)
    later(done.set)
    release.set()
    assert done.wait(TIMEOUT)
    assert calls == ["a", "b"]
