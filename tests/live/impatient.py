"""The test site with a hub that soon gives up on a query."""

from importlib import import_module

from tests.site.asgi import application  # noqa: F401

import_module("taskevents.live.hub")._QUERY_PATIENCE = 5
