"""Logging in without the login form."""

from django.conf import settings
from django.test import Client
from django.utils.crypto import get_random_string


def session_cookies(user):
    """The cookies of a new session for `user`, with a CSRF cookie."""
    client = Client()
    client.force_login(user)
    return {
        settings.SESSION_COOKIE_NAME: client.session.session_key,
        settings.CSRF_COOKIE_NAME: get_random_string(32),
    }


def httpx_options(user):
    """Arguments for `httpx.Client` or `httpx.AsyncClient` that log it in and pass the CSRF check."""
    cookies = session_cookies(user)
    return {"cookies": cookies, "headers": {"X-CSRFToken": cookies[settings.CSRF_COOKIE_NAME]}}


def log_in(page, user):
    """Log the page's browser context in, on every port of 127.0.0.1."""
    cookies = session_cookies(user).items()
    page.context.add_cookies([{"name": n, "value": v, "url": "http://127.0.0.1"} for n, v in cookies])
