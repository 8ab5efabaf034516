from django.urls import include, path

from envhub.api.root import api

APPS = [
    "accounts",
    "jobs",
    "tasksets",
    "audits",
    "runs",
    "imports",
    "replay",
    "search",
    "reviews",
    "judges",
    "comparisons",
    "operations",
]

urlpatterns = [path("api/", api.urls), *(path("", include(f"envhub.{app}.urls")) for app in APPS)]
