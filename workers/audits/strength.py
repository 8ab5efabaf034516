"""The fix with a hunk left out fails. If it passes, the tests accept half a solution."""

import ast

from msgspec.structs import replace

from envhub.domain import patches
from envhub.domain.audit import Check, found, passed, skipped
from workers.audits.answer import COMMENT, is_prose
from workers.grading.execution import Suite
from workers.grading.files import File, Files, changes_to, patch_files
from workers.grading.layout import named_as_test

MOST_TRIED = 8


def check(suite: Suite, patch: str) -> Check:
    files = patches.split(patch)
    try:
        whole = patch_files(patch, suite.tree.get)
        partial = {
            (file.path, hunk.old_start): _without(files, hunk, suite)
            for file in files
            for hunk in _code(file)
        }
    except patches.PatchError:
        return skipped("reward", "The fix cannot be taken apart into hunks.")
    partial = {key: rest for key, rest in partial.items() if _behaves_otherwise(key[0], whole, rest)}
    if len(partial) < 2:
        return skipped("reward", "The fix is not made of several hunks of code, so none can be left out.")
    tried = list(partial)[:MOST_TRIED]
    idle = [
        key for key in tried if suite.run_fresh(changes_to(partial[key], suite.tree, suite.blobs)).points >= 1
    ]
    if idle:
        hunks = "; ".join(f"{path}, line {line}" for path, line in idle)
        return found(
            "weak-tests", f"The tests still pass with any one of these hunks of the fix left out: {hunks}."
        )
    return passed(
        "reward", f"The tests fail without each of {len(tried)} hunks, of the fix's {len(partial)}."
    )


def _code(file: patches.FilePatch) -> list[patches.Hunk]:
    if is_prose(file.path) or named_as_test(file.path):
        return []
    changed = ((hunk, hunk.only("+") + hunk.only("-")) for hunk in file.hunks)
    return [
        hunk for hunk, lines in changed if any(line.strip() and not COMMENT.match(line) for line in lines)
    ]


def _without(files: list[patches.FilePatch], hunk: patches.Hunk, suite: Suite) -> Files:
    rest = [replace(file, hunks=[each for each in file.hunks if each is not hunk]) for file in files]
    kept = [after for before, after in zip(files, rest, strict=True) if after.hunks or not before.hunks]
    return patch_files(patches.join(kept), suite.tree.get) | {
        before.path: suite.tree.get(before.path) for before in files if before.hunks == [hunk]
    }


def _behaves_otherwise(path: str, whole: Files, rest: Files) -> bool:
    return not path.endswith(".py") or _meaning(whole.get(path)) != _meaning(rest.get(path))


def _meaning(file: File | None) -> str | File | None:
    """Python without its layout, comments and docstrings."""
    try:
        tree = ast.parse(file.data if file else "")
    except (SyntaxError, ValueError, RecursionError):
        return file
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant("")
    return ast.dump(tree)
