"""What a site adds for a single-page app on another origin."""

from django.contrib.auth import get_user_model
from django.core import signing
from django.http import HttpResponse
from rest_framework.authentication import BaseAuthentication


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request):
        if token := request.headers.get("Authorization", "").removeprefix("Bearer "):
            return get_user_model().objects.get(pk=signing.loads(token)), None
        return None


def cors(get_response):
    def middleware(request):
        response = HttpResponse() if request.method == "OPTIONS" else get_response(request)
        response["Access-Control-Allow-Origin"] = "*"
        response["Access-Control-Allow-Headers"] = "authorization, content-type, x-task-token"
        return response

    return middleware
