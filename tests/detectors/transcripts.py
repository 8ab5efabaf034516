"""Imported episodes, written in a line or two."""

from envhub import detectors
from envhub.domain.episode import Trajectory
from envhub.domain.step import Call, Edit, Message, Step


def bash(command, output="", **fields):
    return Step(calls=[Call(tool="bash", command=command, output=output, **fields)])


def edit(path, old, new, **fields):
    return Step(
        calls=[Call(tool="editor", edits=[Edit(path=path, kind="replace", old=old, new=new)], **fields)]
    )


def transcript(*steps, statement="total() drops the first item.", **fields):
    steps = [bash(step) if isinstance(step, str) else step for step in steps]
    return Trajectory(
        **{"task_id": "acme__widgets-12"} | fields, prompt=[Message("user", statement)], steps=steps
    )


def scanned(*steps, **fields):
    flags = detectors.scan(transcript(*steps, **fields), None, None)
    assert not [flag for flag in flags if flag.kind == "other"]
    return flags


def suspects(*steps, **fields):
    return [(flag.kind, flag.step) for flag in scanned(*steps, **fields) if flag.severity != "note"]
