"""Uploads. The web process only keeps the file; a worker, which may be on another machine, reads it."""

import shutil
from typing import Any

from django.core.files.uploadedfile import UploadedFile

from envhub.accounts.models import User
from envhub.domain.errors import BadInput
from envhub.domain.value import storable
from envhub.imports import transfers
from envhub.jobs.models import Job
from envhub.jobs.services import Progress, start_job
from envhub.tasksets.selectors import describe_addition, version_numbers
from envhub.tasksets.services import add_taskset, check_name


def start_upload(*, file: UploadedFile, name: str, user: User) -> Job:
    check_name(name)
    transfers.sweep()
    args = {"name": name, "transfer": transfers.send(file), "filename": storable(file.name or "upload")[-60:]}
    return start_job(kind="taskset", title=f"Add the taskset {name}", args=args, user=user)


def run_upload(job: Job, progress: Progress) -> dict[str, Any]:
    name, known = job.args["name"], version_numbers(job.args["name"])
    # A folder to itself, since a row may name what lies beside its file.
    with transfers.scratch() as folder:
        path = folder / job.args["filename"]
        with transfers.receive(job.args["transfer"]) as stored, path.open("wb") as copy:
            shutil.copyfileobj(stored, copy)
        try:
            version = add_taskset(path=path, name=name, user=job.created_by, upload=True, progress=progress)
        except BadInput:
            transfers.discard(job.args["transfer"])
            raise
    transfers.discard(job.args["transfer"])
    return describe_addition(version, known)
