"""A scripted agent on the A2A SDK: `python a2a_agent.py PORT`.

It needs a2a-sdk[http-server], mcp and uvicorn.
It knows one fix, that of the task "add" in calc/. A real agent would ask its model what to run.
"""

import sys

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from mcp import Client
from starlette.applications import Starlette


class Fixer(AgentExecutor):
    async def execute(self, context, event_queue):
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        async with Client(context.message.metadata["mcp_url"]) as tools:
            await tools.call_tool("bash", {"command": "sed -i 's/a - b/a + b/' calc.py"})
        await updater.complete(updater.new_agent_message([new_text_part("add() now adds.")]))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


port = int(sys.argv[1])
card = AgentCard(
    name="scripted-fixer",
    description="Applies one scripted fix.",
    version="1.0",
    capabilities=AgentCapabilities(),
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{port}/a2a", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
)
handler = DefaultRequestHandler(Fixer(), InMemoryTaskStore(), card)
routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/a2a")]
uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=port)
