from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

from envhub.domain.errors import BadInput, EnvhubError, StorageError

View = Callable[[HttpRequest], HttpResponse]

# Plotly cannot draw without inline styles. Scripts get no such leave.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def content_security_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware


def status_of(error: EnvhubError) -> int:
    return 400 if isinstance(error, BadInput) else 507 if isinstance(error, StorageError) else 503


class PlainErrors(MiddlewareMixin):
    """Shows our own errors as their message."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, EnvhubError):
            return None
        return render(request, "error.html", {"exception": str(error)}, status=status_of(error))
