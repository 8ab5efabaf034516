"""Test code rewritten so that all it does to the project's values goes through the recorder."""

import ast
from collections.abc import Collection
from typing import Any

RECORDER = "__recorder__"
OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "not_in",
}
# These look at the frame that calls them.
NEED_THEIR_CALLER = {"super", "locals", "globals", "vars", "dir", "eval", "exec", "namedtuple", "__import__"}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def instrumented(source: bytes, tests: Collection[str], package: str) -> bytes:
    """`tests` names the functions to record; with none, all is. A file that does not parse stays as it is."""
    folder, _, name = package.rpartition("/")
    header = f"__import__('sys').path.append({folder!r})\n"
    header += f"{RECORDER} = __import__('{name}.recorder').recorder.shared()"
    try:
        tree = _Rewriter(tests).visit(ast.parse(source))
        at = sum(1 for _ in _preamble(tree.body))
        tree.body[at:at] = ast.parse(header).body
        return ast.unparse(ast.fix_missing_locations(tree)).encode()
    except (SyntaxError, ValueError, RecursionError):
        return source


def _preamble(body: list[ast.stmt]) -> list[ast.stmt]:
    """What has to stay first: a docstring, and imports from __future__."""
    docstring = [
        each for each in body[:1] if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)
    ]
    return docstring + [
        each for each in body if isinstance(each, ast.ImportFrom) and each.module == "__future__"
    ]


def _recorder(method: str, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(ast.Name(RECORDER, ast.Load()), method, ast.Load()), nodes, [])


def _hints(*nodes: ast.expr) -> str:
    literal = ast.Constant | ast.UnaryOp
    return "".join("l" if isinstance(n, literal) else "n" if isinstance(n, ast.Name) else "c" for n in nodes)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tests: Collection[str]) -> None:
        self.tests = tests

    def _apply(self, name: str, *operands: ast.expr) -> ast.Call:
        return _recorder("apply", name, _hints(*operands), *map(self.visit, operands))

    def _function(self, node: Function) -> Function:
        returns, node.returns = node.returns, None
        self.generic_visit(node)
        node.returns, kept = returns, len(_preamble(node.body))
        if self.tests and (node.name in self.tests or node.name.startswith("test")) and node.body[kept:]:
            recording = ast.withitem(_recorder("test", node.name, node.name in self.tests))
            node.body[kept:] = [ast.With([recording], node.body[kept:])]
        return node

    def _untouched(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = _function
    visit_arg = visit_JoinedStr = visit_MatchValue = visit_MatchClass = visit_MatchMapping = _untouched

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.AST]:
        empty = ast.List([], ast.Load())
        return [node, *(ast.Expr(_recorder("imported", each.name, None, empty)) for each in node.names)]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.AST]:
        members = ast.List([ast.Constant(each.name) for each in node.names], ast.Load())
        module, package = "." * node.level + (node.module or ""), ast.Name("__package__", ast.Load())
        return (
            [node]
            if module == "__future__"
            else [node, ast.Expr(_recorder("imported", module, package, members))]
        )

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        is_call = isinstance(node.value, ast.Call)
        return ast.Expr(self.visit_Call(node.value, used=False)) if is_call else self.generic_visit(node)  # type: ignore[arg-type]

    def visit_Call(self, node: ast.Call, used: bool = True) -> ast.expr:
        hints = _hints(*node.args, *(each.value for each in node.keywords))
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in NEED_THEIR_CALLER):
            node.func = _recorder("call", hints, used, node.func)
        return node

    def visit_Await(self, node: ast.Await) -> ast.AST:
        return ast.Await(_recorder("wait", self.visit(node.value)))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        negated = isinstance(node.test, ast.UnaryOp) and isinstance(node.test.op, ast.Not)
        subject = node.test.operand if negated else node.test  # type: ignore[attr-defined]
        test = self.visit(subject)
        if not isinstance(subject, ast.Compare | ast.BoolOp):
            test = _recorder("truth", _hints(subject), test)
        return ast.Assert(ast.UnaryOp(ast.Not(), test) if negated else test, node.msg)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        place = _place(node.targets[0]) if len(node.targets) == 1 else None
        return (
            ast.Expr(self._apply(f"set{place[0]}", *place[1:], node.value))
            if place
            else self.generic_visit(node)
        )

    def _load(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        place = _place(node) if isinstance(node.ctx, ast.Load) else None
        return self._apply(f"get{place[0]}", *place[1:]) if place else self.generic_visit(node)

    visit_Attribute = visit_Subscript = _load

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        name = OPERATORS.get(type(node.op))
        return self._apply(name, node.left, node.right) if name else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            return self.generic_visit(node)
        return self._apply(OPERATORS[type(node.ops[0])], node.left, node.comparators[0])


def _place(node: ast.expr) -> tuple[str, ast.expr, ast.expr] | None:
    """An attribute or an item, as its owner and its key. Python renames private attributes, so not those."""
    if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
        return "attr", node.value, ast.Constant(node.attr)
    if not isinstance(node, ast.Subscript):
        return None
    if isinstance(node.slice, ast.Slice):
        bounds = [
            each or ast.Constant(None) for each in (node.slice.lower, node.slice.upper, node.slice.step)
        ]
        return "item", node.value, ast.Call(ast.Name("slice", ast.Load()), bounds, [])
    sliced = any(isinstance(each, ast.Slice | ast.Starred) for each in getattr(node.slice, "elts", []))
    return None if sliced else ("item", node.value, node.slice)
