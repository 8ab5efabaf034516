import difflib
import io

NO_NEWLINE = "\n\\ No newline at end of file\n"


def file_diff(path: str, old: str | None, new: str | None) -> str:
    """A git patch between two texts. None is a file that does not exist."""
    if old == new:
        return ""
    header = f"diff --git a/{path} b/{path}\n"
    if old is None or new is None:
        header += f"{'new' if old is None else 'deleted'} file mode 100644\n"
    end = "\t" if " " in path else ""
    before = "/dev/null" if old is None else f"a/{path}{end}"
    after = "/dev/null" if new is None else f"b/{path}{end}"
    lines = difflib.unified_diff(_lines(old), _lines(new), before, after)
    return header + "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in lines)


def _lines(text: str | None) -> list[str]:
    """Split as git does: str.splitlines would also split at form feeds and the like."""
    return io.StringIO(text or "", newline="\n").readlines()
