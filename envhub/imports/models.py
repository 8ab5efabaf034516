from django.db import models

from envhub.runs.models import Run


class Source(models.Model):
    """How an imported run is known again, and what its files had to say."""

    run = models.OneToOneField(Run, on_delete=models.CASCADE, primary_key=True, related_name="source")
    signature = models.CharField(max_length=64, db_index=True)  # of the format and the recorded model
    label = models.CharField(max_length=200)
    given_name = models.CharField(max_length=200, blank=True)  # several runs may come of one --name
    notes = models.JSONField(default=list)  # from the files
    shown = models.JSONField(default=list)  # those of the run's notes that the import wrote
