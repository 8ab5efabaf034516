from envhub.domain.errors import BadInput
from envhub.domain.setup import Setup
from workers.harnesses.base import Agent, Harness
from workers.session import Session


class OneCommand(Harness):
    """Runs the same command on every task."""

    version = "1"

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        if "run" not in agent.options:
            raise BadInput("The one-command harness needs --option run=COMMAND.")

    def setup(self) -> Setup:
        return super().setup() | {"run": self.agent.options["run"]}

    def play(self, session: Session) -> None:
        session.step(str(self.agent.options["run"]))
