import signal
import socket

import httpx
import pytest

from tests.demo.running import Demo
from tests.support.ports import is_listening
from tests.support.processes import is_alive
from tests.support.waiting import TIMEOUT, wait_for

pytestmark = pytest.mark.slow


def test_it_imports_on_sqlite_without_redis_and_ctrl_c_stops_everything(tmp_path):
    with (
        Demo(tmp_path, DEMO_PAUSE=0) as demo,
        httpx.Client(base_url=demo.url, timeout=TIMEOUT, trust_env=False) as client,
    ):
        demo.wait_for_login()
        assert f"{demo.url}/" in demo.log
        client.get("/").raise_for_status()
        client.post("/imports/", data={"sample": "", "csrfmiddlewaretoken": client.cookies["csrftoken"]})
        query = {"name": "import", "status": "completed"}
        (task,) = wait_for(lambda: client.get("/tasks/", params=query).json()["results"], interval=0.2)
        assert task["state"]["result"]["imported"] == 594

        children = demo.descendants()
        assert len(children) == 3
        demo.signal(signal.SIGINT)
        assert "Traceback" not in demo.check()
        assert not any(map(is_alive, children))
        assert not is_listening(demo.port)


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Demo(tmp_path, PORT=taken.getsockname()[1]) as demo:
        assert demo.wait() == 1
        assert f"Port {taken.getsockname()[1]} is not free" in demo.log
