from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from envhub.domain.errors import BadInput


class Registry:
    """Names for "module:attribute" paths: ours, then those of other packages' entry points.

    Nothing is imported until it is loaded, so the site can list what only a worker may run.
    """

    def __init__(self, group: str, noun: str, built_in: dict[str, str]) -> None:
        self.group, self.noun, self.built_in = group, noun, built_in

    def paths(self) -> dict[str, str]:
        added = {name: path for name, path in _entry_points(self.group).items() if name not in self.built_in}
        return self.built_in | added

    def names(self) -> list[str]:
        return list(self.paths())

    def check(self, name: str) -> None:
        if name not in self.paths():
            raise BadInput(f"There is no {self.noun} {name!r}. Choose from: {', '.join(self.names())}.")

    def load(self, name: str) -> Any:
        self.check(name)
        return resolve_name(self.paths()[name])

    def load_all(self) -> dict[str, Any]:
        return {name: resolve_name(path) for name, path in self.paths().items()}


@cache
def _entry_points(group: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}
