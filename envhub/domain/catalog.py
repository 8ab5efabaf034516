"""The harnesses and runtimes that a run may name."""

from envhub.domain.plugins import Registry

HARNESSES = Registry(
    "envhub.harnesses",
    "harness",
    {
        "shell": "workers.harnesses.shell:Shell",
        "command": "workers.harnesses.command:Command",
        "a2a": "workers.harnesses.a2a:A2A",
        "script": "workers.harnesses.script:Script",
        "reference": "workers.harnesses.reference:Reference",
        "noop": "workers.harnesses.noop:Noop",
        "remote": "workers.harnesses.remote:Remote",
    },
)

# The best comes first.
RUNTIMES = Registry(
    "envhub.runtimes",
    "runtime",
    {
        "bubblewrap": "workers.sandboxes.bubblewrap:Bubblewrap",
        "docker": "workers.sandboxes.docker:Docker",
        "process": "workers.sandboxes.process:Process",
    },
)
