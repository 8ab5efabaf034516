"""The site as an environment that other programs play: OpenEnv, MCP, REST and AgentEnv."""
