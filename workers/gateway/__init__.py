"""The only way out of a command-line agent's sandbox: a proxy to the run's model that records each call."""
