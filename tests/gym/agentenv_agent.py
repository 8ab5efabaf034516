"""A scripted agent on AgentEnv's SDK. It fixes add(), and on any other task it lists files for ever."""

import sys

import uvicorn
from agentenv_protocol import ToolSession
from agentenv_protocol.a2a_agent import (
    MCP_CONFIG_V1,
    AgentEnvAgent,
    AgentIdentity,
    TaskRequest,
    TaskResult,
    a2a_agent,
)


@a2a_agent(
    identity=AgentIdentity(name="scripted", description="Scripted", version="1.0.0"),
    extensions=(MCP_CONFIG_V1,),
)
class Scripted(AgentEnvAgent):
    async def run(self, request: TaskRequest) -> TaskResult:
        url = list(request.mcp_servers.values())[-1]["url"]
        async with ToolSession(mcp_url=url) as tools:
            while not request.parts[0].text.startswith("add()"):
                await tools.call_tool("bash", {"command": "ls"})
            await tools.call_tool("bash", {"command": "sed -i 's/a - b/a + b/' calc.py"})
            await tools.call_tool("submit")
        return TaskResult.builder().succeeded().add_text(f"Fixed through {url}").build()


uvicorn.run(Scripted().create_app(), host="127.0.0.1", port=int(sys.argv[1]))
