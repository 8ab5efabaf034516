"""A client's side of a served episode. No answer takes longer than the client said it would wait."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, Self, TypeVar

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection

from envhub.gym import services
from envhub.gym.channel import Answer, Line, Order
from envhub.gym.messages import Observation, Outcome, Reset, State
from envhub.gym.opening import open_lease
from envhub.gym.refusal import Refusal
from envhub.gym.services import Access, Standing

P = ParamSpec("P")
T = TypeVar("T")

# Hundreds of waiting clients share these few threads, and so these few connections.
_database = ThreadPoolExecutor(4, thread_name_prefix="gym")
STARTING = "[The sandbox is not ready yet: {phase}. Actions sent now run when it is.]"
PENDING = '[Not done yet: {phase}. Send {{"wait": true}} for the result.]'


async def query(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    def call() -> T:
        if connection.connection is not None and not connection.is_usable():
            connection.close()
        try:
            return work(*args, **kwargs)
        except (OperationalError, InterfaceError):
            connection.close()
            raise Refusal("EXECUTION_ERROR", "The database does not answer. Try again.") from None

    return await asyncio.get_running_loop().run_in_executor(_database, call)


class Player:
    """One that `pays` is the trainer's. The other kind is the agent's, and tells nothing of the grade."""

    def __init__(self, episode_id: int, *, pays: bool = True) -> None:
        self.episode_id, self.pays = episode_id, pays
        self._waited = 0.0  # of the client's patience with its reset

    @classmethod
    async def open(
        cls, access: Access, protocol: str, reset: Reset, replacing: Sequence["Player"] = ()
    ) -> Self:
        began = time.monotonic()
        for earlier in replacing:
            # Until it is graded, an episode counts against its token's cap.
            await earlier.leave(wait=began + reset.patience / 2 - time.monotonic())
        player = cls((await query(open_lease, access=access, protocol=protocol, reset=reset)).pk)
        player._waited = time.monotonic() - began
        return player

    async def standing(self) -> Standing:
        return await query(services.standing_of, self.episode_id)

    async def state(self) -> State:
        return (await self.standing()).state

    async def begin(self) -> Outcome:
        """The task, once its sandbox is ready or it is time to say why not."""
        outcome = await self.act(Order("wait"))
        text = await query(services.statement_of, self.episode_id)
        if outcome.observation.status == "pending" and outcome.metadata:
            text += "\n\n" + STARTING.format(phase=outcome.metadata.phase or "Starting")
        outcome.observation.text = text
        return outcome

    async def act(self, order: Order) -> Outcome:
        standing = await self.standing()
        deadline = time.monotonic() + standing.patience - self._waited
        answer, self._waited = None, 0
        if standing.over and (standing.paid or not self.pays):
            raise _over(standing)
        async with Line(settings.BROKER_URL, standing.channel) as line:
            if not standing.over:
                answer = await line.ask(order, deadline, self._going_on)
            answers = await line.late() + ([answer] if answer else [])
        if answer and not answer.last:
            standing.state.step_count, standing.state.status, standing.state.phase = (
                answer.steps,
                "running",
                "",
            )
            return Outcome(observation=Observation.of(answers, "running"), metadata=standing.state)
        standing = await self._until_over(deadline)
        if standing.over:
            return await self._end(standing, answers, unanswered=order.kind == "command" and not answer)
        note = PENDING.format(phase=standing.state.phase or "A command is running")
        return Outcome(observation=Observation.of(answers, "pending", note), metadata=standing.state)

    async def leave(self, wait: float = 0) -> None:
        """The work is graded as it stands: walking away must not take a bad episode out of the rate."""
        with contextlib.suppress(Refusal):
            standing = await self.standing()
            if not standing.over:
                async with Line(settings.BROKER_URL, standing.channel) as line:
                    await line.send(Order("leave"))
                await self._until_over(time.monotonic() + wait)

    async def _going_on(self) -> bool:
        return not (await self.standing()).over

    async def _until_over(self, deadline: float) -> Standing:
        pause = 0.02
        while not (standing := await self.standing()).over and time.monotonic() + pause < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 0.5)
        return standing

    async def _end(self, standing: Standing, answers: list[Answer], *, unanswered: bool) -> Outcome:
        state = standing.state
        if state.score is None:
            # Never a reward of 0: a trainer would learn from our failure.
            cause = standing.error if self.pays else ""
            raise Refusal(
                "EXECUTION_ERROR", f"The episode has no score. Its status is {state.status}. {cause}".strip()
            )
        if self.pays and not await query(services.claim_reward, self.episode_id):
            raise _over(standing)
        note = f"[The episode is over: {state.stop_reason}.{' That command came too late.' * unanswered}]"
        observation = Observation.of(answers, state.status, note)
        return Outcome(
            observation=observation, reward=state.score if self.pays else None, done=True, metadata=state
        )


def _over(standing: Standing) -> Refusal:
    return Refusal(
        "EPISODE_OVER", f"The episode is over ({standing.state.stop_reason}) and takes no more actions."
    )
