from tests.live.fixtures import shared_sites, site, socket, stranger, task  # noqa: F401
