import json
import logging
import re
from datetime import UTC, datetime

# Tokens travel in the path of /env/ addresses, which the server would otherwise log.
TOKEN = re.compile(r"(?<=/env/)[^/\s]+|\beh_[\w-]{20,}")
CONTEXT = ("run", "episode", "job", "worker")


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool = False) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self.as_json:
            return TOKEN.sub("[token]", super().format(record))
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": TOKEN.sub("[token]", record.getMessage()),
            **{name: getattr(record, name) for name in CONTEXT if hasattr(record, name)},
        }
        if record.exc_info:
            entry["traceback"] = TOKEN.sub("[token]", self.formatException(record.exc_info))
        return json.dumps(entry, default=str)
