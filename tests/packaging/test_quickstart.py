"""The README's quickstart, from the wheel and from git, in a project fresh from `startproject`."""

import shlex
import zipfile

import pytest
from playwright.sync_api import expect

from tests.packaging.documents import named_blocks
from tests.packaging.installing import Project, build_wheel, install
from tests.support.ports import free_port, is_listening
from tests.support.processes import ROOT, run

PLACES = {"settings.py": "mysite/settings.py", "urls.py": "mysite/urls.py", "asgi.py": "mysite/asgi.py"}


@pytest.mark.slow
def test_the_wheel_holds_the_whole_app_and_nothing_else(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "taskevents").rglob("*") if path.is_file())
    assert shipped == {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}


def from_wheel(directory):
    return build_wheel(directory).as_uri(), []


def from_git(directory):
    if not (ROOT / ".git").exists():
        pytest.skip("This copy is not a git checkout.")
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD').strip()}", ["hatchling"]


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_quickstart(source, tmp_path, managed, page):
    (command,) = [line for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("pip ")]
    _, _, ours, *others = shlex.split(command)
    assert ours == "."
    url, builders = source(tmp_path)
    (directory := tmp_path / "project").mkdir()
    python = install(tmp_path / "venv", url, [*others, *builders])
    project = Project(python, directory, {"DJANGO_SUPERUSER_PASSWORD": "password"})
    project.run("-m", "django", "startproject", "mysite", ".")
    project.run("manage.py", "startapp", "reports")
    project.append("mysite/settings.py", 'INSTALLED_APPS += ["reports"]')
    for name, block in named_blocks("README.md").items():
        project.append(PLACES.get(name, name), block)

    assert "taskevents.0001_initial" in (migrated := project.run("manage.py", "migrate"))
    assert "WARNINGS" not in migrated
    project.run("manage.py", "createsuperuser", "--no-input", "--username=ada", "--email=ada@example.test")
    port = free_port()
    server = managed(project.start("manage.py", "runserver", "--noreload", port))
    server.wait_until(lambda: is_listening(port))
    page.goto(f"http://127.0.0.1:{port}/report/")
    page.fill("[name=username]", "ada")
    page.fill("[name=password]", "password")
    page.click("[type=submit]")
    card = page.locator("[data-part=card]")
    expect(card).to_have_attribute("data-status", "pending")
    page.wait_for_function("document.querySelector('task-progress').view?.connection === 'polling'")
    worker = managed(project.start("manage.py", "db_worker", "--no-startup-delay"))
    expect(card).to_have_attribute("data-status", "completed")
    expect(card.locator("[data-part=result-fields]")).to_contain_text("30")
    assert "Traceback" not in server.log + worker.log

    assert "socket   ok" in project.run("manage.py", "taskevents", "doctor")  # On daphne, with the wrapper.
