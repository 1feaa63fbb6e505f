"""pytest may load this before Django is set up, so the fixtures import what they need."""

import pytest

from tests.support.servers import web_on_redis
from tests.support.sessions import log_in


@pytest.fixture
def get(admin_client):
    """A page, as a superuser sees it."""
    from tests.admin.pages import parsed

    return lambda path, **query: parsed(admin_client.get(path, query))


@pytest.fixture
def staff(django_user_model, client):
    """Log `client` in as a member of staff with these permissions."""
    from django.contrib.auth.models import Permission

    def staff(*codenames):
        member = django_user_model.objects.create_user("-".join(["staff", *codenames]), is_staff=True)
        member.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client.force_login(member)
        return member

    return staff


@pytest.fixture(scope="package")
def shared_server(django_db_setup):
    from django.conf import settings

    middleware = ["tests.admin.site.strict_csp", *settings.MIDDLEWARE]
    with web_on_redis({"URLCONF": "tests.admin.site", "SETTINGS": {"MIDDLEWARE": middleware}}) as started:
        yield started


@pytest.fixture
def site(shared_server, transactional_db, configure):
    """daphne on Redis, with a strict CSP."""
    from taskevents import testing

    server, layer = shared_server
    configure(**layer)
    logged = len(server.log)
    with testing.hold_jobs():
        yield server
    assert "Traceback" not in (log := server.log[logged:]) and "Warning" not in log, log[-6000:]


@pytest.fixture
def page(site, new_context, admin_user, page_errors):
    """A superuser's tab. Anything that the CSP blocks fails the test."""
    page = new_context(base_url=site.url).new_page()
    log_in(page, admin_user)
    page.on("console", lambda line: "Content Security Policy" in line.text and page_errors.append(line.text))
    return page
