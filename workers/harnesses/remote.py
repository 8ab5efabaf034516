"""Carries out the actions that a client sends to the site, at /env/TOKEN/TASKSET."""

import time

from envhub.domain.errors import InfrastructureError
from envhub.domain.value import storable
from envhub.gym.channel import Answer, Inbox, Order
from workers.harnesses.base import Harness
from workers.session import OutOfBudget, Session


class Remote(Harness):
    version = "1"

    def play(self, session: Session) -> None:
        options = self.agent.options
        with Inbox(self.agent.broker_url, f"{options['channel']}-{session.recorder.episode_id}") as inbox:
            heard, outages = time.monotonic(), 0
            while time.monotonic() - heard < options["idle_timeout"]:
                if order := next_order(inbox, session):
                    if order.kind == "leave":
                        break
                    outages = inbox.outages
                    if not carry_out(order, inbox, session):
                        return
                    heard = time.monotonic()
        # A client that gave up over our failure has not abandoned anything.
        if inbox.outages > outages:
            raise InfrastructureError("The broker failed, and the client was not heard from again.")
        session.stop_reason = "abandoned"


def next_order(inbox: Inbox, session: Session) -> Order | None:
    session.check()
    began, outages = time.monotonic(), inbox.outages
    order = inbox.take()
    if inbox.outages > outages:
        session.extend(time.monotonic() - began)
    return order


def carry_out(order: Order, inbox: Inbox, session: Session) -> bool:
    """Return whether the episode goes on."""
    answer = Answer(last=order.kind == "submit")
    try:
        if order.kind == "command":
            call = session.step(order.command)
            answer.output = storable(call.output) + "\n[Stopped at the time limit.]" * call.timed_out
            answer.exit_code = call.exit_code
            # The step that spends the last of the budget is told so at once.
            session.check()
    except OutOfBudget:
        answer.last = True
        raise
    finally:
        answer.steps = len(session.steps)
        inbox.answer(order, answer)
    return not answer.last
