"""The pages that the browser tests open."""

from pathlib import Path

from django.http import JsonResponse
from django.shortcuts import render
from django.urls import path
from django.views.static import serve

import taskevents
from tests.site.urls import urlpatterns as site_patterns
from tests.support.processes import ROOT

HERE = Path(__file__).parent
STRICT_CSP = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'"


def page(request, name):
    context = {"tasks": request.GET.getlist("task"), "options": request.GET}
    if age := request.GET.get("token_age"):
        context["token"] = taskevents.token(request.GET["task"], age=float(age))
    policy = STRICT_CSP
    if nonce := request.GET.get("nonce"):
        context["csp_nonce"] = nonce
        policy = policy.replace("script-src 'self'", f"script-src 'nonce-{nonce}'")
    response = render(request, f"browser/{name}.html", context)
    response["Content-Security-Policy"] = policy
    return response


def new_token(request, task):
    return JsonResponse({"token": taskevents.token(task)})


urlpatterns = [
    *site_patterns,
    path("page/<name>/", page),
    path("token/<uuid:task>/", new_token),
    path("assets/<path:path>", serve, {"document_root": HERE / "assets"}),
    path("npm/<path:path>", serve, {"document_root": ROOT / "node_modules"}),
]
