"""Opening the test pages and reading what they show."""

from pathlib import Path
from urllib.parse import urlencode

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests.support.processes import ROOT
from tests.support.programs import MissingProgram
from tests.support.waiting import wait_for


def site_variables(*middleware, **options):
    return {
        "URLCONF": "tests.browser.site",
        "TEMPLATE_DIRS": Path(__file__).parent / "templates",
        "TASKEVENTS": options,
        "SETTINGS": {
            "CSRF_USE_SESSIONS": True,
            "MIDDLEWARE": [
                *middleware,
                "tests.browser.other_origin.cors",
                "django.middleware.locale.LocaleMiddleware",
                *settings.MIDDLEWARE,
            ],
            "REST_FRAMEWORK": {
                "DEFAULT_AUTHENTICATION_CLASSES": [
                    "rest_framework.authentication.SessionAuthentication",
                    "tests.browser.other_origin.BearerAuthentication",
                ]
            },
        },
    }


def npm_file(name):
    if not (path := ROOT / "node_modules" / name).exists():
        raise MissingProgram(f"{name} is not installed: run `npm install`.")
    return path


def show(page, url, *tasks, name="cards", **options):
    query = urlencode({"task": [getattr(task, "id", task) for task in tasks], **options}, doseq=True)
    page.goto(f"{url}/page/{name}/?{query}")


def part(scope, name):
    return scope.locator(f'[data-part="{name}"]')


def press_and_hold_request(button, pattern):
    """Click, and return a function that lets the request go on to the server."""
    held = []
    button.page.route(pattern, lambda route: held.append(route))
    button.click()
    wait_for(lambda: button.page.evaluate("0") or held)  # Playwright runs handlers only during its calls.
    return held[0].continue_


def expect_connection(page, connection):
    expect(page.locator("task-progress").first).to_have_attribute("data-connection", connection)


def expect_accessible(page):
    page.evaluate(npm_file("axe-core/axe.min.js").read_text())
    report = page.evaluate("axe.run({preload: false})")
    assert report["passes"]
    if found := [(rule["id"], node["html"]) for rule in report["violations"] for node in rule["nodes"]]:
        pytest.fail(f"axe-core found {found}")
