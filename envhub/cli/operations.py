from pathlib import Path

import click

from envhub.cli import FAILED
from envhub.cli.doctor import examine
from envhub.cli.output import emit, json_option, table
from envhub.cli.waiting import wait_for_job
from envhub.operations import backups
from envhub.operations.deleting import start_deletion
from envhub.runs.selectors import find_run


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check this machine and its settings, and say what to mend."""
    findings = examine()
    document = {"checks": [finding._asdict() for finding in findings]}
    emit(document, table(("check", "state", "detail"), findings), as_json=as_json)
    if any(finding.state == "failed" for finding in findings):
        raise SystemExit(FAILED)


@click.command()
@click.argument("name", metavar="RUN")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
def delete(name: str, yes: bool, as_json: bool) -> None:
    """Delete a run, its reviews, and the blobs that nothing else uses."""
    run = find_run(name)
    if not yes:
        click.confirm(
            f"Delete {name} with its {run.episodes.count():,} episodes and their reviews?",
            abort=True,
            err=True,
        )
    result = wait_for_job(start_deletion(run=run))
    emit(result, result["summary"], as_json=as_json)


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def backup(path: Path, as_json: bool) -> None:
    """Write every table and blob to one file. The site may keep running."""
    counts = backups.back_up(path)
    emit(counts, f"Wrote {counts['rows']:,} rows and {counts['blobs']:,} blobs to {path}.", as_json=as_json)


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def restore(path: Path, as_json: bool) -> None:
    """Load a backup into an empty installation, on SQLite or PostgreSQL."""
    counts = backups.restore(path)
    emit(counts, f"Restored {counts['rows']:,} rows and {counts['blobs']:,} blobs.", as_json=as_json)
