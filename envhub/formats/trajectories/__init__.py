"""Other tools' results as trajectories. `reading.Reading` walks a path; each module here knows one format.

A format has `recognises(file)` and `read(file)`, which yields Found values. One that spans a folder has
`claims(folder, names)` and `read_folder(reading, folder)`. Two things are optional: `JOINS_REPORTS`, for
episodes whose scores lie in SWE-bench reports beside them, and `finish(reading)`, called after the last file.
"""

from envhub.domain.plugins import Registry

# Tried in this order: the loosest tests come last.
_MODULES = (
    "inspect",
    "harbor",
    "atif",
    "mini-swe-agent",
    "swe-agent",
    "r2e-gym",
    "openhands",
    "verifiers",
    "verifiers-legacy",
    "agentenv",
    "codex",
    "claude-code",
    "messages",
    "swe-bench",
    "leaderboard",
    "table",
)

FORMATS = Registry(
    "envhub.formats", "format", {name: f"{__name__}.{name.replace('-', '_')}" for name in _MODULES}
)
