"""Builds steps from chat messages, as OpenAI, Anthropic, Inspect and Verifiers each spell them."""

import re
from collections.abc import Iterable
from typing import Any

from envhub.domain.episode import Trajectory
from envhub.domain.errors import BadInput
from envhub.domain.step import Call, Message, Step
from envhub.formats.trajectories import text_calls
from envhub.formats.trajectories.calls import make_call, set_output
from envhub.formats.trajectories.values import Row, decoded, first, items, moment, obj, objects, text

ROLES = {"ai": "assistant", "gpt": "assistant", "model": "assistant", "agent": "assistant", "human": "user"}
ROLES |= {"function": "tool", "observation": "tool", "ipython": "tool", "developer": "system"}
MAX_CALLS = 5000
THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
NOT_TEXT = ("tool_use", "server_tool_use", "tool_result", *THOUGHTS)
COMPLAINT = re.compile(
    r"Please always provide EXACTLY ONE action|Previous response had parsing errors|Format error:"
    r"|Your output was not formatted correctly|Tool call error:|\s*You forgot to use a function call"
)


class Transcript:
    """`plain` turns off looking for actions in a response's text."""

    def __init__(self, *, plain: bool = False, fenced: bool = False) -> None:
        self.plain, self.fenced = plain, fenced
        self.prompt: list[Message] = []
        self.steps: list[Step] = []
        self._waiting: list[Call] = []  # of the latest step
        self._by_id: dict[str, Call] = {}
        self._in_text = False  # the latest step's calls were text, so their result comes as a user's turn

    def trajectory(self, task_id: str, **fields: Any) -> Trajectory:
        return Trajectory(task_id=task_id, prompt=self.prompt, steps=self.steps, **fields)

    def tell(self, role: str, said: str) -> None:
        if role == "user" and self.steps and not self.plain and not self.steps[-1].replies:
            step = self.steps[-1]
            if COMPLAINT.match(said) and len(self._waiting) == len(step.calls) * (not step.rejected):
                step.rejected, self._waiting = True, []
            elif self._in_text and self._waiting:
                self.answer("", said.removeprefix("OBSERVATION:\n"), last=True)
                self._waiting = []
                return
        if said:
            (self.steps[-1].replies if self.steps else self.prompt).append(Message(role, said))

    def respond(self, step: Step, *, in_text: bool = False) -> Step:
        if not self.plain:
            text_calls.take_thinking(step)
            if not step.calls and not step.rejected:
                if self.fenced:
                    text_calls.take_fenced_command(step)
                in_text = self.fenced or text_calls.take_xml_calls(step)
        self.steps.append(step)
        self._in_text, self._waiting = in_text, []
        self._expect(step.actions)
        return step

    def extend(self, more: Step) -> Step:
        """More of the latest response, for logs that spread one over several entries."""
        step = self.steps[-1]
        step.text = "\n\n".join(filter(None, [step.text, more.text]))
        step.reasoning = "\n\n".join(filter(None, [step.reasoning, more.reasoning]))
        step.calls += more.calls
        self._expect(more.calls)
        return step

    def answer(self, call_id: Any, output: str, *, failed: bool = False, last: bool = False) -> Call | None:
        """By id where there is one, or else by position. A result that answers nothing is kept as a reply."""
        call = self._by_id.pop(text(call_id), None)
        if call is None and self._waiting:
            call = self._waiting[-1 if last else 0]
            self._by_id.pop(call.id, None)
        if call is None:
            self.tell("tool", output)
            return None
        self._waiting = [other for other in self._waiting if other is not call]
        if self.plain:
            call.output, call.failed = output, failed
        else:
            set_output(call, output, failed=failed)
        return call

    def add(self, message: Row) -> Step | Call | None:
        """One chat message. Returns the step that it made, or the call that it answered."""
        role, content = role_of(message), content_of(message)
        if role == "assistant":
            return self.respond(step_of(message))
        if role == "tool":
            error = obj(message, "error").get("message")
            return self.answer(
                message.get("tool_call_id"), text_of(content) or text(error), failed=bool(error)
            )
        results = [block for block in objects(content) if block.get("type") == "tool_result"]
        for block in results:
            self.answer(
                block.get("tool_use_id"), text_of(block.get("content")), failed=bool(block.get("is_error"))
            )
        if (said := text_of(content)) or not results:
            self.tell(role, said)
        return None

    def add_all(self, messages: Iterable[Row]) -> "Transcript":
        for message in messages:
            self.add(message)
        return self

    def add_context(self, messages: Any) -> None:
        """What the model was shown and did not do, such as a worked example."""
        for message in [{"content": messages}] if isinstance(messages, str) else objects(messages):
            if said := text_of(content_of(message)):
                (self.steps[-1].replies if self.steps else self.prompt).append(
                    Message(role_of(message), said)
                )

    def _expect(self, calls: list[Call]) -> None:
        self._waiting += calls
        if len(self._waiting) > MAX_CALLS:
            raise BadInput(f"one response has more than {MAX_CALLS:,} tool calls")
        self._by_id |= {call.id: call for call in reversed(calls) if call.id}


def role_of(message: Row) -> str:
    role = text(first(message, "role", "from")).strip().lower() or "user"
    return ROLES.get(role, role)


def content_of(message: Row) -> Any:
    return first(message, "content", "text", "value", "system_prompt")


def text_of(content: Any) -> str:
    """Content is text or a list of parts. An image or a sound is named, not kept."""
    if not isinstance(content, list):
        return text(content)
    parts = []
    for part in content:
        if not isinstance(part, dict):
            parts.append(text(part))
        elif part.get("type") not in NOT_TEXT:
            parts.append(
                text(part["text"]) if "text" in part else f"[{text(part.get('type')) or 'attachment'}]"
            )
    return "\n".join(parts)


def step_of(message: Row) -> Step:
    content = content_of(message)
    blocks = [*objects(content), *objects(message.get("thinking_blocks"))]
    thoughts = [
        text(
            first(block, "summary")
            if block.get("redacted")
            else first(block, "thinking", "reasoning", "text")
        )
        for block in blocks
        if block.get("type") in THOUGHTS
    ]
    asked = [*items(decoded(message.get("tool_calls"))), *filter(None, [message.get("function_call")])]
    asked += [block for block in blocks if block.get("type") in ("tool_use", "server_tool_use")]
    return Step(
        text=text_of(content),
        reasoning=text_of(first(message, "reasoning_content", "reasoning"))
        or "\n\n".join(filter(None, thoughts)),
        calls=[call_of(obj(decoded(call))) for call in asked],
        started_at=moment(message.get("timestamp")),
    )


def call_of(asked: Row) -> Call:
    function = asked.get("function")
    inner = function if isinstance(function, dict) else asked
    name = function if isinstance(function, str) else inner.get("name")
    return make_call(name, first(inner, "arguments", "input", "args"), first(asked, "call_id", "id"))
