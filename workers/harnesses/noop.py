from workers.harnesses.base import Harness
from workers.session import Session


class Noop(Harness):
    """A control that does nothing. A task that it passes is broken."""

    version = "1"

    def play(self, session: Session) -> None:
        pass
