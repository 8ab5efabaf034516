"""What the command harness puts into a sandbox: the agents, a Python of their own, and the launcher."""
