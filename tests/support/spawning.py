"""Running a module-level function in another process, with Django set up."""

import base64
import os
import pickle
import sys
import tempfile

import django

from tests.support.processes import Process
from tests.support.waiting import TIMEOUT


class Spawned(Process):
    """Calls `function(*args, **kwargs)`. The arguments and the result are pickled."""

    def __init__(self, function, *args, env=None, **kwargs):
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._result = tempfile.TemporaryFile()  # noqa: SIM115 (closed by kill)
        descriptor = self._result.fileno()
        call = base64.b64encode(pickle.dumps((function, args, kwargs))).decode()
        super().__init__(sys.executable, "-m", __name__, call, descriptor, env=env, pass_fds=[descriptor])

    def __repr__(self):
        return self._name

    def result(self, timeout=TIMEOUT):
        """Wait for the function to return. If it raised, fail with the process's log."""
        self.check(timeout)
        self._result.seek(0)
        return pickle.load(self._result)

    def kill(self):
        super().kill()
        self._result.close()


def main(call, descriptor):
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.site.settings")
    django.setup()
    function, args, kwargs = pickle.loads(base64.b64decode(call))
    with open(int(descriptor), "wb") as output:
        pickle.dump(function(*args, **kwargs), output)


if __name__ == "__main__":
    main(*sys.argv[1:])
