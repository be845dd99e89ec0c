"""Reading an event's text into a syntax tree. Nothing in it is ever run as Python."""

import ast
import re

from dynflow.core.errors import DynflowError

MAX_CHARACTERS = 10_000
MAX_DEPTH = 200
EXAMPLE = "max(x) > 2 and x[-1] < 0"


class Source:
    """An event's text, its tree, and errors that point into it."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise DynflowError(
                f"the event is longer than {MAX_CHARACTERS:,} characters: pass a Python function"
            )
        self.text = re.sub(r"\s", " ", text).strip()
        # ast counts columns in bytes, so each `awkward name` is masked by as many underscores.
        self._bytes = self.text.encode(errors="replace")
        masked = re.sub(rb"`[^`]+`", lambda name: b"_" * len(name[0]), self._bytes).decode()
        too_deep = f"the event nests over {MAX_DEPTH} operations: pass a Python function"
        try:
            self.tree = ast.parse(masked, mode="eval").body
        except SyntaxError as error:
            start = len(masked[: error.offset - 1].encode()) if error.offset else len(self._bytes)
            remedy = f"write it like {EXAMPLE!r}, with `backticks` around an awkward name"
            cause = error.msg.split(". ")[0]
            raise self._error(start, start + 20, f"{cause}: {remedy}") from None
        except (RecursionError, MemoryError):
            raise DynflowError(too_deep) from None
        if _depth(self.tree) > MAX_DEPTH:
            raise DynflowError(too_deep)

    def segment(self, node: ast.expr) -> str:
        return self._bytes[node.col_offset : node.end_col_offset].decode()

    def name(self, node: ast.Name) -> str:
        return self.segment(node).strip("`")

    def error(self, node: ast.expr, problem: object) -> DynflowError:
        return self._error(node.col_offset, node.end_col_offset, problem)

    def _error(self, start: int, end: int | None, problem: object) -> DynflowError:
        column = len(self._bytes[:start].decode(errors="ignore")) + 1
        excerpt = self._bytes[start:end].decode(errors="ignore")
        excerpt = excerpt if len(excerpt) <= 60 else excerpt[:57] + "..."
        place = f"at column {column}, {excerpt!r}" if excerpt else "at its end"
        return DynflowError(f"in the event, {place}: {problem}")


def _depth(tree: ast.AST) -> int:
    depth, layer = 0, [tree]
    while layer:
        depth += 1
        layer = [child for node in layer for child in ast.iter_child_nodes(node)]
    return depth
