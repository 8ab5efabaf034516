"""Prints the score of a test log, by the rule in rule.json."""

import json
import sys
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace


def main(log: Path) -> None:
    here = Path(__file__).parent
    sys.path.insert(0, str(here))
    task = SimpleNamespace(**json.loads((here / "rule.json").read_bytes()))
    rules, parser = resolve_name("envhub_logs.rules"), resolve_name(task.parser)
    statuses = rules.statuses_in(log.read_bytes().decode(errors="replace"), parser)
    print(rules.score(task, statuses, parser)[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
