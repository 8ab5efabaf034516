from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI

from envhub import __version__
from envhub.accounts.access import BearerAuth
from envhub.core.middleware import status_of
from envhub.domain.errors import EnvhubError

APPS = ["tasksets", "audits", "runs", "imports", "search", "reviews", "judges", "comparisons", "jobs"]

api = NinjaAPI(title="envhub", version=__version__, urls_namespace="api", auth=BearerAuth())
for app in APPS:
    api.add_router("", f"envhub.{app}.api.router")


@api.exception_handler(EnvhubError)
def explain(request: HttpRequest, error: EnvhubError) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=status_of(error))


@api.exception_handler(PermissionDenied)
def refuse(request: HttpRequest, error: PermissionDenied) -> HttpResponse:
    return api.create_response(request, {"detail": str(error)}, status=403)
