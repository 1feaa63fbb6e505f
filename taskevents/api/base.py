"""What all endpoints share. Of the site's DRF settings only authentication applies."""

from __future__ import annotations

import json
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.db import transaction
from django.http import HttpResponse, HttpResponseBase
from rest_framework import exceptions
from rest_framework.authentication import SessionAuthentication
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import JSONParser
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

from taskevents.access import PromptClosed, TokenExpired
from taskevents.exceptions import Conflict, Finished, InvalidPayload, NotFound
from taskevents.log import incidents
from taskevents.models import is_signed_in
from taskevents.payloads import encode

MAX_REQUEST_BYTES = 1024 * 1024

PROBLEMS: dict[type[Exception], tuple[int, str]] = {
    InvalidPayload: (400, "invalid"),
    TokenExpired: (403, "token_expired"),
    NotFound: (404, "not_found"),
    Finished: (409, "finished"),
    Conflict: (409, "conflict"),
    RequestDataTooBig: (413, "too_large"),  # The site's own limit, if it is below ours.
}
_DRF_CODES = {400: "invalid", 401: "unauthenticated", 403: "forbidden"}


class TooLarge(exceptions.APIException):
    status_code = 413
    default_code = "too_large"
    default_detail = f"A request may have {MAX_REQUEST_BYTES:,} bytes."


class LengthRequired(exceptions.APIException):
    status_code = 411
    default_code = "length_required"
    default_detail = "Send the body with a Content-Length, not in chunks."


def respond(body: Any, status: int = 200, content_type: str = "application/json") -> HttpResponse:
    """`body` is a value, or a string that is JSON already."""
    return HttpResponse(body if isinstance(body, str) else encode(body), content_type, status)


def problem(status: int, code: str, detail: str, **more: Any) -> HttpResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return respond(body | {"code": code, "detail": detail} | more, status, "application/problem+json")


class ObjectParser(JSONParser):
    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> dict[str, Any]:
        try:
            body = json.loads(stream.read())
        except (ValueError, RecursionError) as error:
            raise exceptions.ParseError(f"The body is not JSON: {error}.") from None
        if not isinstance(body, dict):
            raise exceptions.ParseError("The body must be a JSON object.")
        return body


class NoNegotiation(BaseContentNegotiation):
    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


def _authentication_classes() -> list[Any]:
    """The template tags go by the session, also on a site whose own API takes only tokens."""
    # DRF's own default takes passwords, which would get round the site's second factor and login limits.
    chosen = "DEFAULT_AUTHENTICATION_CLASSES" in getattr(settings, "REST_FRAMEWORK", {})
    classes: Any = APIView.authentication_classes if chosen else []
    has_sessions = any(issubclass(each, SessionAuthentication) for each in classes)
    return [*classes] if has_sessions else [*classes, SessionAuthentication]


class Endpoint(APIView):
    authentication_classes = _authentication_classes()
    parser_classes = [ObjectParser]
    renderer_classes = [JSONRenderer]
    content_negotiation_class = NoNegotiation
    permission_classes = []  # Each endpoint asks the access policy.
    throttle_classes = []
    versioning_class = None
    metadata_class = None
    schema = None
    problems = PROBLEMS
    changes_nothing = False  # Then a POST needs no CSRF token: a foreign page can't read the answer.

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        view = super().as_view(**initkwargs)
        for alias in settings.DATABASES:  # A request-long transaction would hold a task's lock to its end.
            view = transaction.non_atomic_requests(alias)(view)
        return view

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        with suppress(ValueError):  # DRF reads no body whose length is not a number.
            if int(request.headers.get("Content-Length", 0)) > MAX_REQUEST_BYTES:
                raise TooLarge
        if self.changes_nothing:
            request._request.csrf_processing_done = True  # type: ignore[attr-defined]
        super().initial(request, *args, **kwargs)

    @property
    def body(self) -> dict[str, Any]:
        headers = self.request.headers
        if "Transfer-Encoding" in headers and not headers.get("Content-Length"):
            raise LengthRequired  # DRF would take the body for an empty one.
        return cast("dict[str, Any]", self.request.data)

    def signed_in_user(self) -> Any:
        if not is_signed_in(self.request.user):
            raise exceptions.NotAuthenticated
        return self.request.user

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, PromptClosed):
            return problem(403, "prompt_closed", str(exc), prompts=exc.prompts)
        for kind, (status, code) in self.problems.items():
            if isinstance(exc, kind):
                return problem(status, code, str(exc))
        if isinstance(exc, exceptions.NotAuthenticated | exceptions.AuthenticationFailed):
            challenge = self.get_authenticate_header(self.request)
            response = problem(401 if challenge else 403, "unauthenticated", str(exc.detail))
            if challenge:
                response["WWW-Authenticate"] = challenge
            return response
        if isinstance(exc, exceptions.APIException):
            return problem(
                exc.status_code, _DRF_CODES.get(exc.status_code, exc.default_code), str(exc.detail)
            )
        raise exc

    def finalize_response(
        self, request: Request, response: HttpResponseBase, *args: Any, **kwargs: Any
    ) -> Any:
        response.setdefault("Cache-Control", "no-store")
        response["Allow"] = ", ".join(self.allowed_methods)
        response["X-Content-Type-Options"] = "nosniff"
        incidents.flush_on_commit()
        return response


def whole_number(request: Request, name: str, default: int, most: int) -> int:
    given = request.query_params.get(name, "").strip() or str(default)
    if not (given.isascii() and given.isdigit() and len(given) < 10 and 1 <= int(given) <= most):
        raise InvalidPayload(f"{name} must be a whole number from 1 to {most:,}, not {given!r:.60}.")
    return int(given)
