"""Answers an agent's model calls one at a time, so that the budget is exact and each diff has one step."""

import contextlib
import json
import queue
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

from envhub.domain.endpoint import Endpoint
from envhub.domain.errors import ModelError, ModelRejected
from envhub.domain.step import Step
from workers import chat
from workers.gateway.chat import ChatCompletions
from workers.gateway.dialect import MISSHAPEN, Dialect, Json
from workers.gateway.door import Door, Request
from workers.gateway.messages import Messages
from workers.gateway.responses import Responses
from workers.gateway.transcript import Transcript
from workers.gateway.upstream import BrokeOff, Refused, Upstream
from workers.sandboxes.base import Result
from workers.session import OutOfBudget, Session
from workers.threads import in_background

DIALECTS = {dialect.path: dialect for dialect in (ChatCompletions(), Responses(), Messages())}
SECONDS_TO_STOP = 10


class Gateway:
    def __init__(self, session: Session, endpoint: Endpoint, model: str, sampling: Json) -> None:
        self.session, self.endpoint, self.model, self.sampling = session, endpoint, model, sampling
        self.transcript = Transcript(session)
        self._upstream = Upstream(endpoint, session)
        # The service's failures since its last answer. They count only if the agent gives up over them.
        self._failures: list[Exception] = []

    def serve(self, folder: Path, run_agent: Callable[[], Result]) -> Result:
        """Listen in `folder` while the agent runs. Its last step is left open, for the caller to end."""
        with contextlib.closing(self._upstream), Door(folder) as door:
            agent = in_background(run_agent)
            agent.add_done_callback(lambda _: door.requests.put(None))
            try:
                while request := self._next(door):
                    self._answer(request)
                    request.answered.set()
            finally:
                door.stopped.set()
                wait([agent], SECONDS_TO_STOP)
        self.session.recorder.check()
        if self._failures and (agent.result().exit_code or not self.transcript.began):
            raise self._failures[-1]
        return agent.result()

    def _next(self, door: Door) -> Request | None:
        while True:
            self.session.recorder.check()
            self.session.check_time()
            with contextlib.suppress(queue.Empty):
                return door.requests.get(timeout=min(1, self.session.seconds_left))

    def _answer(self, request: Request) -> None:
        path = request.path.partition("?")[0].strip("/").removeprefix("v1/")
        if (request.command, path) == ("GET", "models"):
            models = [{"id": self.model, "object": "model", "created": 0, "owned_by": self.endpoint.name}]
            request.reply(200, json.dumps({"object": "list", "data": models}).encode())
        elif request.command == "POST" and path in DIALECTS:
            self._call_model(DIALECTS[path], request)
        else:
            request.refuse(404, f"The gateway serves only /v1/models, /v1/{', /v1/'.join(DIALECTS)}.")

    def _call_model(self, dialect: Dialect, request: Request) -> None:
        try:
            asked = json.loads(request.body)
            news, prepared = dialect.news(asked), dialect.prepare(asked, self.model, self.sampling)
        except MISSHAPEN as error:
            request.refuse(400, f"This is not a request of the {dialect.title} API: {error!r:.200}")
            return
        self.transcript.asked(news)
        self.session.check()
        try:
            self._accept(self._upstream.relay(dialect, request, asked, prepared))
        except Refused as refused:
            self._note(self._weigh(refused.meaning, dialect))
            request.reply(refused.status, refused.body.encode())
        except BrokeOff as cause:
            self._note(ModelError(f"{self.endpoint.name} failed: {cause}"))

    def _accept(self, step: Step) -> None:
        budget = self.session.budget
        if step.usage is None and (budget.max_tokens or budget.max_cost):
            raise ModelRejected(
                f"{self.endpoint.name} reports no token counts, so the budget cannot be enforced."
            )
        self._failures.clear()
        self.transcript.answered(step)

    def _weigh(self, refusal: Exception, dialect: Dialect) -> Exception:
        if isinstance(refusal, chat.ContextFull):
            return OutOfBudget("context window")
        # ModelRejected pauses the whole run, which one odd request late in an episode must not do.
        kind = ModelError if self.transcript.began else type(refusal)
        return kind(f"{refusal} (The agent speaks the {dialect.title} API.)")

    def _note(self, failure: Exception) -> None:
        self._failures.append(failure)
        if isinstance(failure, ModelRejected) or len(self._failures) == chat.CALLS_BEFORE_GIVING_UP:
            raise failure
