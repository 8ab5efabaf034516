"""Uploads. The web process only keeps the file; a worker, which may be on another machine, reads it."""

import secrets
import shutil
from pathlib import Path
from typing import Any

from django.core.files.storage import default_storage
from django.core.files.uploadedfile import UploadedFile

from envhub.accounts.models import User
from envhub.domain.errors import EnvhubError, StorageError
from envhub.domain.value import storable
from envhub.jobs.models import Job
from envhub.jobs.services import Progress, start_job
from envhub.tasksets.selectors import describe_addition, version_numbers
from envhub.tasksets.services import add_taskset, check_name, scratch_folder


def start_upload(*, file: UploadedFile, name: str, user: User) -> Job:
    check_name(name)
    _forget_ended_uploads()
    try:
        stored = default_storage.save(f"uploads/taskset-{secrets.token_hex(16)}", file)
    except OSError as error:
        raise StorageError(f"Cannot keep the upload: {error.strerror}.") from error
    args = {"name": name, "stored": stored, "filename": storable(file.name or "upload")[-60:]}
    return start_job(kind="taskset", title=f"Add the taskset {name}", args=args, user=user)


def run_upload(job: Job, progress: Progress) -> dict[str, Any]:
    name, known = job.args["name"], version_numbers(job.args["name"])
    with scratch_folder() as scratch:
        path = Path(scratch) / job.args["filename"]
        with default_storage.open(job.args["stored"]) as stored, path.open("wb") as copy:
            shutil.copyfileobj(stored, copy)
        try:
            version = add_taskset(path=path, name=name, user=job.created_by, upload=True, progress=progress)
        except EnvhubError:
            default_storage.delete(job.args["stored"])
            raise
    default_storage.delete(job.args["stored"])
    return describe_addition(version, known)


def _forget_ended_uploads() -> None:
    """A job that was cancelled or crashed leaves its file behind."""
    stopped = Job.objects.filter(kind="taskset", state__in=[Job.State.CANCELLED, Job.State.FAILED])
    for args in stopped.order_by("-pk").values_list("args", flat=True)[:10]:
        default_storage.delete(args["stored"])
