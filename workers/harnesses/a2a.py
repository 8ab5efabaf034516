"""An agent that runs elsewhere and speaks A2A. It works the task through the episode's MCP tools."""

import contextlib
import secrets
import threading
from concurrent.futures import Future, wait
from functools import cached_property

from envhub.domain.blobs import digest_of
from envhub.domain.errors import BadInput, InfrastructureError, ModelError
from envhub.domain.setup import Setup
from envhub.domain.step import Message, Step
from envhub.domain.value import content_hash
from envhub.gym.channel import Inbox
from workers.harnesses.a2a_client import UNDER_WAY, Client, Progress
from workers.harnesses.base import Agent, Harness
from workers.harnesses.mcp_host import hosting
from workers.harnesses.remote import carry_out, next_order
from workers.session import Session
from workers.threads import in_background

PROMPT = (
    "{statement}\n\nThe repository is in a sandbox. Work on it with the bash tool of the MCP server at {url} "
    "(streamable HTTP). It is graded when you call the submit tool or complete this task."
)
POLL = 0.5
MISSED_POLLS = 20
SECONDS_FOR_LAST_WORDS = 5


class A2A(Harness):
    version = "1"

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        if agent.endpoint is None:
            raise BadInput("The a2a harness needs an endpoint, whose address is the agent's.")
        self.endpoint = agent.endpoint

    @cached_property
    def client(self) -> Client:
        return Client(self.endpoint)

    def setup(self) -> Setup:
        card, prompt = self.client.card, content_hash([self.version, PROMPT])[:16]
        return {"harness": f"a2a/{card.name}", "harness_version": card.version, "prompt": prompt}

    def play(self, session: Session) -> None:
        key, over = f"ep_{secrets.token_hex(20)}", threading.Event()
        with hosting(self.agent) as site, Inbox(self.agent.broker_url, digest_of(key.encode())) as inbox:
            url = f"{site}/env/{key}/mcp"
            text = PROMPT.format(statement=session.task.statement, url=url)
            session.begin([Message("user", text.replace(key, "[key]"))])
            result = in_background(lambda: self._follow(text, url, session.seconds_left, over))
            try:
                submitted = _serve(inbox, session, result)
                wait([result], SECONDS_FOR_LAST_WORDS)
            finally:
                over.set()
        # Work that was submitted is graded, whatever becomes of the agent.
        if result.done() and not (submitted and result.exception()):
            self._conclude(session, result.result(), key, submitted)

    def _follow(self, text: str, url: str, seconds: float, over: threading.Event) -> Progress:
        progress, missed = self.client.start(text, url, min(seconds + 60, 7 * 24 * 3600)), 0
        while progress.state in UNDER_WAY and not over.wait(POLL):
            try:
                progress, missed = self.client.look(progress.task_id), 0
            except ModelError as error:
                if (missed := missed + 1) == MISSED_POLLS:
                    raise ModelError(str(error)) from None
        if progress.state in UNDER_WAY:
            with contextlib.suppress(ModelError):
                self.client.cancel(progress.task_id)
        return progress

    def _conclude(self, session: Session, progress: Progress, key: str, submitted: bool) -> None:
        words = progress.text.replace(key, "[key]")
        if progress.state != "completed" and not submitted:
            if not session.steps:
                raise ModelError(f"The agent's task is {progress.state}, and it ran nothing. {words[:500]}")
            session.stop_reason = f"task {progress.state}"
        if words:
            session.record(Step(text=words))


def _serve(inbox: Inbox, session: Session, result: Future[Progress]) -> bool:
    """Carry out the agent's tool calls until it is done, and return whether it submitted."""
    while not result.done():
        if (order := next_order(inbox, session)) and not carry_out(order, inbox, session):
            return True
    inbox.keep_open()
    if inbox.outages:
        raise InfrastructureError("The broker failed under the agent's tools, and the agent did not submit.")
    return False
