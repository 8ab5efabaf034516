import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.domain.errors import BadInput
from envhub.formats import rows

WANTED = ("task_id", "reward")
ROWS = [{"task_id": "café, 1", "reward": "1"}, {"task_id": "b", "reward": "0"}]
CSV = 'task_id,reward\n"café, 1",1\nb,0\n'
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def from_bytes(data):
        (tmp_path / "rows").write_bytes(data if isinstance(data, bytes) else data.encode())
        return list(rows.read_rows(tmp_path / "rows", WANTED))

    return from_bytes


@pytest.mark.parametrize(
    "data",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r"),
        CSV.encode("utf-16"),
        CSV.encode("cp1252"),
        "sep=;\nResults, final;\n\n Task ID ;REWARD;\ncafé, 1;1;\n;;\nb;0;",
        'task_id\treward\n"café, 1"\t1\ntask_id\treward\nb\t0\n',
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16-le"),
        LINES.replace("task_id", "Task-Id"),
        f"```json\n# two rows\n{LINES}// {LINES.splitlines()[0]}\n```",
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"version": 1, "rows": ROWS}),
        json.dumps({"first": ROWS[0], "second": ROWS[1]}),
        json.dumps({column: {"0": ROWS[0][column], "1": ROWS[1][column]} for column in WANTED}),
        json.dumps({column: [row[column] for row in ROWS] for column in WANTED}),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(read, data):
    assert [row for _, row in read(data)] == ROWS


def test_parquet_rows_are_numbered(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "rows")
    assert list(rows.read_rows(tmp_path / "rows", WANTED)) == list(enumerate(ROWS, 1))


def test_a_row_has_the_line_that_it_starts_on(read):
    assert [line for line, _ in read('Title\ntask_id,reward\n"two\nlines",1\n\nb,0\n')] == [3, 6]
    assert [line for line, _ in read(json.dumps(ROWS, indent=1))] == [2, 6]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LINES + '{"task_id": "c", "rew', "line 3: this is not valid JSON"),
        ('{"task_id": "a"\n' + LINES, "line 1: this is not valid JSON"),
        (json.dumps(ROWS)[:-1], "cut short"),
        (LINES + "7\n", "line 3: a row must be a JSON object"),
        ('{"task_id": ' + "[" * 200_000, "nested too deeply"),
        (CSV + "c,0,5\n", "line 4: this row has 3 cells"),
        (CSV + "c\n", "line 4: this row has 1 cells"),
        (CSV + '"c,1\nd,0\n', "line 4: a quote"),
        ("task_id,reward,Reward\na,1,0\n", "reward twice"),
        ("name,score\na,1\n", "no header with columns such as task_id"),
        (CSV.encode() + b"\xe9,1\n", "line 4: this is not UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0" + b"image" * 20, "binary data"),
        (b"PAR1 and no more", "damaged"),
    ],
    ids=lambda value: "" if len(value) > 50 else None,
)
def test_a_refusal_names_the_place_and_the_cause(read, data, message):
    with pytest.raises(BadInput, match=message):
        read(data)


@pytest.mark.parametrize("start", ['{"task_id": "', 'task_id,reward\n"'])
def test_a_row_over_the_limit_is_refused(read, monkeypatch, start):
    monkeypatch.setattr(rows, "CHUNK", 100)
    monkeypatch.setattr(rows, "MAX_ROW", 1000)
    with pytest.raises(BadInput, match="the limit"):
        read(start + "x" * 5000)


def test_a_row_of_millions_of_empty_lists_is_refused_before_it_fills_memory(read):
    with pytest.raises(BadInput, match="parts, the limit"):
        read('{"task_id": [' + "[]," * 5_000_000 + "[]]}")


def test_parquet_rows_over_the_limit_are_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW", 1000)
    pyarrow.parquet.write_table(pyarrow.table({"task_id": ["x" * 5000]}), tmp_path / "rows")
    with pytest.raises(BadInput, match="the limit"):
        list(rows.read_rows(tmp_path / "rows", WANTED))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a"\\\né𝄞'),
    st.lists,
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=2, max_size=5), st.integers(4, 40), st.booleans())
def test_rows_are_the_same_wherever_a_chunk_ends(tmp_path, monkeypatch, values, chunk, as_array):
    monkeypatch.setattr(rows, "CHUNK", chunk)
    written = [{"reward": value} for value in values]
    (tmp_path / "rows").write_text(json.dumps(written) if as_array else "\n".join(map(json.dumps, written)))
    assert [row for _, row in rows.read_rows(tmp_path / "rows", WANTED)] == written
