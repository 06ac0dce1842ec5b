"""Which of a user's code a function depends on, found without running any of it."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from redgauge.errors import InputError


def statements_used(file: Path, function: str) -> list[ast.stmt]:
    """The function and all that it uses in its file, but no other function there."""
    statements = _parsed(file).body
    if not any({function, "*"} & _names_in(statement) for statement in statements):
        raise InputError(f"{file} has no function {function}")
    needed, used = {function, "*"}, list[ast.stmt]()
    while more := [each for each in statements if each not in used and needed & _names_in(each)]:
        used += more
        needed |= {n.id for each in more for n in ast.walk(each) if isinstance(n, ast.Name)}
    return [each for each in statements if each in used]


def sources_imported(statements: Iterable[ast.AST], folder: Path) -> list[str]:
    """The code, without comments, of each of the user's own files that these statements import,
    directly or not. Installed libraries are left out."""
    installed = sys.prefix, sys.base_prefix
    paths = (Path(entry).absolute() for entry in sys.path if "-packages" not in entry)
    roots = [folder, *(p for p in paths if not any(map(p.is_relative_to, installed)))]
    found: dict[Path, str] = {}
    pending = [(statement, folder) for statement in statements]
    while pending:
        for file in _files_imported(*pending.pop(), roots):
            if file not in found:
                found[file] = ast.unparse(tree := _parsed(file))
                pending.append((tree, file.parent))
    return sorted(found.values())


def _files_imported(tree: ast.AST, folder: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        places = [folder.joinpath(*[".."] * (level - 1))] if level else roots
        for alias in node.names:
            parts = f"{module}.{alias.name}".strip(".").split(".")
            # `import a.b` runs `a` as well, and in `from a import b`, `b` may be a file.
            for end in range(1, len(parts) + 1) if parts[0] != "redgauge" else ():
                stems = (place.joinpath(*parts[:end]) for place in places)
                files = (f for stem in stems for f in (stem / "__init__.py", Path(f"{stem}.py")))
                if file := next(filter(Path.is_file, files), None):
                    yield file.resolve()


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}") from None


def _names_in(statement: ast.AST) -> set[str]:
    """The names that a module's statement defines, or may change."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.alias():
            return {statement.asname or statement.name.partition(".")[0]}
        case ast.Name():
            return {statement.id}
        case ast.Assign():
            return set().union(*map(_names_in, statement.targets))
    return set().union(*map(_names_in, ast.iter_child_nodes(statement)))
