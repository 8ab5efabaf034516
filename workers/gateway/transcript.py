from envhub.domain.step import Call, Message, Step
from envhub.formats.trajectories.calls import set_output
from workers.gateway.dialect import News
from workers.session import Session


class Transcript:
    """Turns model calls into steps. A step ends with the next request, which brings its tools' results."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._open: Step | None = None
        self._told: list[Message] = []
        self._unanswered: dict[str, Call] = {}

    @property
    def began(self) -> bool:
        return bool(self._open or self.session.steps)

    def asked(self, news: News) -> None:
        # A call that starts a subagent is answered many steps later. A result is never replaced.
        for result in {result.call_id: result for result in news.results}.values():
            if call := self._unanswered.pop(result.call_id, None):
                set_output(call, result.text, failed=result.failed)
        if self._open:
            # An agent that drops a badly formed response repeats what it said before, and adds a complaint.
            repeated = len(self._told) if news.messages[: len(self._told)] == self._told else 0
            self.end_step(news.messages[repeated:] or news.messages)
        elif not self.session.steps:
            self.session.begin(news.messages)
        self._told = news.messages

    def answered(self, step: Step) -> None:
        self._open = step
        self._unanswered |= {call.id: call for call in step.calls}

    def end_step(self, replies: list[Message]) -> None:
        if step := self._open:
            self._open, step.replies = None, replies
            self.session.record(step)
