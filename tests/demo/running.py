import sys

from tests.support.ports import free_port
from tests.support.processes import Process


class Demo(Process):
    """What `make demo` runs, once its virtual environment is there."""

    def __init__(self, directory, **env):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {"DEMO_DIR": directory, "DEMO_PAUSE": 0.03, "DATABASE_URL": None, "REDIS_URL": None}
        super().__init__(sys.executable, "-m", "project.runner", env={"PORT": self.port} | defaults | env)

    def wait_for_login(self):
        return self.wait_for_log(r"user (\S+), password (\w+)", timeout=90).groups()
