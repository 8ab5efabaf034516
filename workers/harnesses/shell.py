"""A model with one tool, a shell. It ends the episode by answering without a tool call."""

import json
from typing import Any

from envhub.domain.errors import BadInput, ModelRejected
from envhub.domain.setup import Setup
from envhub.domain.step import Call, Message, Step
from envhub.domain.value import content_hash
from workers.chat import Chat, ContextFull, Reply, ToolCall
from workers.harnesses.base import Agent, Harness
from workers.session import OutOfBudget, Session

SYSTEM_PROMPT = (
    "You are a software engineer at the root of a repository. Use the bash tool to study the code and "
    "make the change that the user asks for. Each command runs in a new shell, without a network. "
    "When the work is done, answer with a short summary and no tool call."
)
TOOL = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Run a shell command at the root of the repository.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}
SHOWN_OUTPUT = 16_000
CUT_SHORT = "Your answer was cut off at the output limit. Go on, more briefly."


class Shell(Harness):
    version = "1"

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        if agent.endpoint is None:
            raise BadInput("The shell harness needs an endpoint.")
        self.endpoint = agent.endpoint
        self.system_prompt = agent.system_prompt or SYSTEM_PROMPT

    def setup(self) -> Setup:
        return super().setup() | {"prompt": content_hash([self.system_prompt, TOOL])[:16]}

    def play(self, session: Session) -> None:
        session.begin([Message("system", self.system_prompt), Message("user", session.task.statement)])
        messages: list[dict[str, Any]] = [
            {"role": part.role, "content": part.text} for part in session.prompt
        ]
        with Chat(self.endpoint, self.agent.model, self.agent.sampling, check=session.recorder.check) as chat:
            while True:
                reply = _ask(chat, messages, session)
                step = session.record(_act(reply, session))
                if not step.calls and not step.replies:
                    return
                messages.append(reply.message)
                messages += [
                    {"role": "tool", "tool_call_id": call.id, "content": _shown(call)} for call in step.calls
                ]
                messages += [{"role": part.role, "content": part.text} for part in step.replies]


def _ask(chat: Chat, messages: list[dict[str, Any]], session: Session) -> Reply:
    session.check()
    try:
        reply = chat.ask(messages, [TOOL], session.seconds_left)
    except TimeoutError:
        raise OutOfBudget("timeout") from None
    except ContextFull:
        raise OutOfBudget("context window") from None
    finally:
        # Time lost to a failing service is ours, and does not come out of the agent's budget.
        session.extend(chat.seconds_lost)
    if reply.usage.input_tokens is None and (session.budget.max_tokens or session.budget.max_cost):
        raise ModelRejected(
            f"{chat.endpoint.name} reports no token counts, so the budget cannot be enforced."
        )
    return reply


def _act(reply: Reply, session: Session) -> Step:
    calls = [_call(wanted, session) for wanted in reply.calls]
    return Step(
        text=reply.text,
        reasoning=reply.reasoning,
        calls=calls,
        usage=reply.usage,
        rejected=bool(calls) and all(call.command is None for call in calls),
        replies=[Message("user", CUT_SHORT)] if reply.cut_short and not calls else [],
    )


def _call(wanted: ToolCall, session: Session) -> Call:
    try:
        command = json.loads(wanted.arguments)["command"]
    except (ValueError, KeyError, TypeError, RecursionError):
        command = None
    if wanted.name == "bash" and isinstance(command, str) and "\0" not in command:
        return session.execute(command, call_id=wanted.id)
    complaint = 'Not run. The only tool is bash, and its arguments are {"command": "..."}.'
    return Call(
        tool=wanted.name, id=wanted.id, arguments={"text": wanted.arguments}, output=complaint, failed=True
    )


def _shown(call: Call) -> str:
    output, half = call.output, SHOWN_OUTPUT // 2
    if len(output) > SHOWN_OUTPUT:
        output = f"{output[:half]}\n[{len(output) - SHOWN_OUTPUT:,} characters left out]\n{output[-half:]}"
    if call.timed_out:
        return f"{output}\n[stopped at the time limit]"
    return output if call.exit_code is None else f"{output}\n[exit code {call.exit_code}]"
