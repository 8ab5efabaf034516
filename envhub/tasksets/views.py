from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from envhub.tasksets.selectors import current_versions


def index(request: HttpRequest) -> HttpResponse:
    return render(request, "tasksets/index.html", {"versions": current_versions()})


def version(request: HttpRequest, reference: str) -> HttpResponse:
    return index(request)


def task(request: HttpRequest, pk: int) -> HttpResponse:
    return index(request)
