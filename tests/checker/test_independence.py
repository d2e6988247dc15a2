"""What the checker may share with the verifier."""

import ast
import re
from pathlib import Path

from certkit.checker import check as entry


def test_the_checker_imports_only_data_types_and_file_readers():
    shared = {"errors", "files", "graph.node", "model", "query", "result", "system.system", "system.domain"}
    shared |= {"store.certificate_file", "store.record", "store.subdivision_record"}
    shared |= {
        "system.build",
        "system.document",
        "system.tables",
        "system.load",
        "system.time.bounds",
        "load",
        "runner",
        "float_mode",
        "kinds",
        "clock",
    }
    shared |= {"claims", "claims.cells", "claims.proof", "claims.statement", "clause"}
    shared |= {"embedded.program", "embedded.routines", "embedded.tables"}
    shared |= {"multipliers.ball", "multipliers.cuts", "multipliers.semidefinite"}  # Guesses only.
    imported = set()
    for path in Path(entry.__file__).parent.rglob("*.py"):
        # The shared classes have the verifier's conditions as methods.
        assert not re.search(r"(claim|system|system\.time|model)\.\w+\(", path.read_text()), path
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    ours = {name.removeprefix("certkit.") for name in imported if name.startswith("certkit")}
    assert {name for name in ours if not name.startswith("checker")} == shared
