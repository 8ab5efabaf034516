"""The recipes of the docs, run as they are written, and the example tasks that they play."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.peers import QUIET

ROOT = Path(__file__).parents[2]
CALC = ROOT / "examples/calc"
FIX = "sed -i 's/a - b/a + b/' calc.py"
EDIT_TESTS = "sed -i 's/== 5/== -1/' tests/test_calc.py"
# What a peer needs to install its own helpers, and nothing that could be a key.
INHERITED = re.compile(r"HOME|PATH|TMPDIR|SSL_CERT_\w+|(UV|PIP|XDG)_\w+")


def run_recipe(page, heading, folder, programs=Path(sys.executable).parent, **variables):
    """Run the first block under the heading, with `programs` first on the path. Returns its output."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1]
    language, code = re.search(r"```(\w+)\n(.*?)```", section, re.DOTALL).groups()
    return run_program(
        ["python", "-c", code] if language == "python" else ["sh", "-ec", code], folder, programs, **variables
    )


def run_program(command, folder, programs, **variables):
    done = subprocess.run(
        command, cwd=folder, env=quiet(programs) | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def quiet(programs):
    inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    return inherited | QUIET | {"PATH": f"{programs}:{os.environ['PATH']}"}
