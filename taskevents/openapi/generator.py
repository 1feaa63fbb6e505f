from __future__ import annotations

from copy import deepcopy
from typing import Any

from django.urls import get_script_prefix
from drf_spectacular import generators
from drf_spectacular.openapi import AutoSchema

from taskevents.api.workers import WorkerEndpoint
from taskevents.openapi.operations import OPERATIONS, TOKEN_SCHEMES
from taskevents.openapi.schemas import SCHEMAS

_INFO = {
    "title": "taskevents",
    "version": "1",
    "description": "Live progress of long-running tasks. OpenAPI can't describe the WebSocket at `ws/`.",
}


class _OurEndpoints(generators.EndpointEnumerator):
    def should_include_endpoint(self, path: str, callback: Any) -> bool:
        return getattr(callback, "cls", None) in OPERATIONS


class SchemaGenerator(generators.SchemaGenerator):
    """Describes our endpoints alone, at the site's prefix and with its authentication.

    The site's hooks don't run: they rename and filter things to match its own API.
    """

    def get_schema(self, request: Any = None, public: bool = False) -> dict[str, Any]:
        paths = {}
        finder: Any = _OurEndpoints(self.patterns, self.urlconf)
        for path, _, method, callback in finder._get_api_endpoints(None, ""):
            operation = OPERATIONS[callback.cls]
            security = self._sign_ins(callback.cls(), method) + operation.get("security", [])
            paths[path] = {method.lower(): operation | {"security": security}}
        schemes = self.registry.build({}).get("securitySchemes", {}) | TOKEN_SCHEMES
        return deepcopy(
            {
                "openapi": "3.1.0",
                "info": _INFO,
                "servers": [{"url": get_script_prefix().rstrip("/") or "/"}],
                "paths": paths,
                "components": {"schemas": SCHEMAS, "securitySchemes": schemes},
            }
        )

    def _sign_ins(self, view: Any, method: str) -> list[dict[str, Any]]:
        if isinstance(view, WorkerEndpoint):
            return []
        inspector = AutoSchema()
        inspector.view, inspector.registry, inspector.method = view, self.registry, method
        return inspector.get_auth()
