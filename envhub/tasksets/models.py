from django.conf import settings
from django.db import models

from envhub.core.packing import unpack
from envhub.domain import task as domain


class Taskset(models.Model):
    name = models.CharField(max_length=100, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)


class Version(models.Model):
    """Immutable, and known by its content hash."""

    taskset = models.ForeignKey(Taskset, on_delete=models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    content_hash = models.CharField(max_length=64)
    format = models.CharField(max_length=40)
    task_count = models.PositiveIntegerField()
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, null=True, on_delete=models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["taskset", "number"], name="one_version_per_number")]


class Task(models.Model):
    version = models.ForeignKey(Version, on_delete=models.CASCADE, related_name="tasks", db_index=False)
    name = models.CharField(max_length=300)  # the task's id
    content_hash = models.CharField(max_length=64)
    split = models.CharField(max_length=100, blank=True)
    runnable = models.BooleanField(default=True)
    needs_image = models.BooleanField(default=False)
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["version", "name"], name="one_task_per_name")]

    def load(self) -> domain.Task:
        return unpack(self.data, domain.Task)
