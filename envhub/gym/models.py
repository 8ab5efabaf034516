from django.db import models

from envhub.accounts.models import Token
from envhub.runs.models import Episode


class Lease(models.Model):
    """A token's hold on an episode that it opened."""

    episode = models.OneToOneField(Episode, primary_key=True, on_delete=models.CASCADE, related_name="lease")
    token = models.ForeignKey(Token, on_delete=models.CASCADE, related_name="leases")
    protocol = models.CharField(max_length=20)
    patience = models.FloatField()  # seconds that the client waits for an answer
    paid = models.BooleanField(default=False)
