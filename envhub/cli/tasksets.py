from pathlib import Path
from pkgutil import resolve_name

import click

from envhub.cli.output import emit, json_option
from envhub.tasksets.selectors import describe_version
from envhub.tasksets.services import add_taskset


class WithAudit(click.Group):
    """The audit's module is imported only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, "audit"])

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return resolve_name("envhub.cli.audits:audit") if name == "audit" else self.commands.get(name)


@click.group(cls=WithAudit)
def taskset() -> None:
    """Add, list, audit, generate and export tasksets."""


@taskset.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--name", required=True, help="A new name, or an existing one to add a version.")
@json_option
def add(path: Path, name: str, as_json: bool) -> None:
    """Add the tasks in a file of rows, a folder or an archive."""
    version = add_taskset(path=path, name=name)
    emit(describe_version(version), f"{version}: {version.task_count} tasks", as_json=as_json)
