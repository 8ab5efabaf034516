from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from envhub.domain.errors import BadInput
from envhub.domain.value import storable
from envhub.tasksets.models import Version


def current_versions() -> QuerySet[Version]:
    """For each taskset, the version that its name alone means."""
    last = Version.objects.filter(taskset=OuterRef("taskset")).order_by("-added_at", "-number")
    current = Version.objects.filter(pk=Subquery(last.values("pk")[:1]))
    return current.select_related("taskset").order_by("taskset__name")


def find_version(reference: str) -> Version:
    """The version that NAME or NAME@NUMBER means."""
    name, at, number = storable(reference).partition("@")
    versions = Version.objects.filter(taskset__name=name).select_related("taskset")
    current = versions.order_by("-added_at", "-number").first()
    if current is None:
        names = ", ".join(current_versions().values_list("taskset__name", flat=True)[:20])
        hint = f"Choose from: {names}." if names else "Add one with `envhub taskset add`."
        raise BadInput(f"There is no taskset {name!r}. {hint}")
    if not at:
        return current
    if number.isdecimal() and len(number) < 9 and (version := versions.filter(number=int(number)).first()):
        return version
    raise BadInput(f"The taskset {name!r} has no version {number!r}. Its current one is {current.number}.")


def describe_version(version: Version) -> dict[str, Any]:
    return {
        "name": version.taskset.name,
        "version": version.number,
        "format": version.format,
        "tasks": version.task_count,
        "cannot_run": version.incomplete_count,
        "splits": version.splits,
        "content_hash": version.content_hash,
        "url": version.get_absolute_url(),
    }
