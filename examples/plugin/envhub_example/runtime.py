from collections.abc import Sequence
from dataclasses import replace

from workers.sandboxes.base import Environment, Limits, Mount, Sandbox
from workers.sandboxes.bubblewrap import Bubblewrap


class Small(Bubblewrap):
    """bubblewrap, with at most 50 MB for the agent's files."""

    name = "small"

    def start(self, environment: Environment, limits: Limits, mounts: Sequence[Mount] = ()) -> Sandbox:
        return super().start(environment, replace(limits, disk_mb=min(limits.disk_mb, 50)), mounts)
