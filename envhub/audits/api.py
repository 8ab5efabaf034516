from typing import Any

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema, Status

from envhub.accounts.access import require, user_of
from envhub.audits.selectors import describe_audit, describe_tasks, reported_tasks
from envhub.audits.services import AuditRequest, start_audit, start_drop
from envhub.domain.audit import DEFAULT_REPEATS
from envhub.jobs.services import describe_job
from envhub.runs.models import Run
from envhub.runs.regrading import describe_regrade, regrades_of, start_regrade
from envhub.tasksets.selectors import find_version

router = Router(tags=["audits"])
Document = dict[str, Any]


class AuditOptions(Schema):
    repeats: int = DEFAULT_REPEATS
    sample: int | None = None
    seed: int = 0
    tasks: list[str] = []
    against: list[str] = []
    again: bool = False


class RegradeOptions(Schema):
    taskset: str = ""


@router.post("/tasksets/{name}/audit", response={202: Document})
@require("reviewer")
def audit(request: HttpRequest, name: str, options: AuditOptions | None = None) -> Status[Document]:
    """Start an audit of NAME or NAME@NUMBER. Poll the job that is returned."""
    wanted = AuditRequest(taskset=name, **(options or AuditOptions()).dict())
    return Status(202, describe_job(start_audit(wanted, user_of(request))))


@router.get("/tasksets/{name}/audit")
def get_audit(
    request: HttpRequest,
    name: str,
    offset: int = Query(0, ge=0, le=10**9),
    limit: int = Query(1000, ge=1, le=10_000),
) -> Document:
    """The audited tasks with their problems and evidence. `summary` is null until there is an audit."""
    version = find_version(name)
    tasks = reported_tasks(version)[offset : offset + limit]
    return {"summary": describe_audit(version), "tasks": list(describe_tasks(version, tasks))}


@router.post("/tasksets/{name}/drop-failing", response={202: Document})
@require("admin")
def drop_failing(request: HttpRequest, name: str) -> Status[Document]:
    """Make a new version without the tasks that failed their audit."""
    return Status(202, describe_job(start_drop(version=find_version(name), user=user_of(request))))


@router.post("/runs/{path:name}/regrade", response={202: Document})
@require("reviewer")
def regrade(request: HttpRequest, name: str, options: RegradeOptions | None = None) -> Status[Document]:
    """Grade the run again in isolation. `taskset` attaches an imported run first."""
    run, taskset = get_object_or_404(Run, name=name), options.taskset if options else ""
    return Status(202, describe_job(start_regrade(run=run, taskset=taskset, user=user_of(request))))


@router.get("/runs/{path:name}/regrade")
def get_regrade(request: HttpRequest, name: str) -> Document:
    """The latest regrade, and the episodes that it flipped."""
    if job := regrades_of(get_object_or_404(Run, name=name)).first():
        return describe_regrade(job)
    raise Http404("The run has not been regraded.")
