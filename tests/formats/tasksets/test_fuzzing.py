"""Seeded: whatever a reader is given, it gives tasks that can be stored, or it refuses with BadInput."""

import csv
import io
import json
import os
import random
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
import tomli_w

from envhub.core.packing import pack, unpack
from envhub.domain.errors import BadInput
from envhub.domain.task import Task
from tests.support.tasksets import CLASSIC, FIVE, HARBOR, R2E, REBENCH, ROW, SMITH, damaged, read, write_files

ROUNDS = range(int(os.environ.get("ENVHUB_FUZZ_ROUNDS", "150")))
ROWS = [
    row | {"instance_id": f"{number}"} for number, row in enumerate([ROW, CLASSIC, FIVE, SMITH, R2E, REBENCH])
]
ODD = [
    True,
    -1,
    10**400,
    float("inf"),
    "",
    "\0",
    "\ud800",
    "[",
    "{}",
    "..",
    "/",
    "x" * 5000,
    [],
    [[]],
    [1],
    {},
    {"a": 1},
]
CONFIG = {
    "artifacts": ["/a", {"source": "/b", "exclude": ["c"]}],
    "task": {"name": "demo/calc"},
    "metadata": {"split": "test"},
    "agent": {"timeout_sec": 60, "user": "root"},
    "environment": {"cpus": 1, "memory": "2G", "env": {"A": "b"}, "docker_image": "x", "allowed_hosts": []},
    "verifier": {
        "environment": {"docker_image": "y"},
        "collect": [{"command": "true"}],
        "network_mode": "public",
    },
}


def outcome(path):
    try:
        tasks = read(path)
    except BadInput as error:
        assert str(error)
        return "refused"
    assert all(unpack(pack(task), Task).id.isprintable() for task in tasks)
    return "read"


def with_an_odd_value(value, chance):
    if isinstance(value, str) and value.startswith("{") and chance.random() < 0.8:
        return json.dumps(with_an_odd_value(json.loads(value), chance))
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = with_an_odd_value(value[key], chance)
    return copy


def as_csv():
    text = io.StringIO()
    csv.writer(text).writerows([ROW, ROW.values()])
    return text.getvalue().encode()


def as_parquet():
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), data)
    return data.getvalue()


@pytest.mark.parametrize(
    "make", [as_csv, as_parquet, lambda: json.dumps(ROWS, indent=1).encode()], ids=["csv", "parquet", "json"]
)
def test_damaged_files_of_rows(tmp_path, make):
    data, outcomes = make(), Counter()
    for seed in ROUNDS:
        (tmp_path / "tasks").write_bytes(damaged(data, seed))
        outcomes[outcome(tmp_path / "tasks")] += 1
    assert outcomes["read"] and outcomes["refused"]


@pytest.mark.parametrize("row", ROWS)
def test_rows_with_values_of_the_wrong_kind(tmp_path, row):
    outcomes, row = Counter(), row | {"env": {"A": "b"}, "test_timeout": 5, "split": "test", "carry": ["a"]}
    for seed in ROUNDS:
        (tmp_path / "tasks").write_text(json.dumps(with_an_odd_value(row, random.Random(seed))))
        outcomes[outcome(tmp_path / "tasks")] += 1
    assert outcomes["read"] and outcomes["refused"]


def test_harbor_settings_with_values_of_the_wrong_kind(tmp_path):
    folder, outcomes = write_files(tmp_path / "calc", HARBOR), Counter()
    for seed in ROUNDS:
        config = with_an_odd_value(CONFIG, random.Random(seed))
        text = tomli_w.dumps(config) if isinstance(config, dict) else str(config)
        (folder / "task.toml").write_bytes(text.encode(errors="surrogatepass"))
        outcomes[outcome(folder)] += 1
    assert outcomes["read"] and outcomes["refused"]


def test_damaged_yaml(tmp_path):
    folder, outcomes = write_files(tmp_path / "calc", {"Dockerfile": "FROM base\n"}), Counter()
    for seed in ROUNDS:
        text = (
            b"instruction: |-\n  Mend add().\nmax_agent_timeout_sec: 60\ntags: [a, b]\nparser_name: pytest\n"
        )
        (folder / "task.yaml").write_bytes(damaged(text, seed))
        outcomes[outcome(folder)] += 1
    assert outcomes["read"] and outcomes["refused"]
