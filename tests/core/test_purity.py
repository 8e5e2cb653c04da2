import ast
import sys
from pathlib import Path

import app.core


def test_the_core_imports_only_numpy_and_the_standard_library():
    imported = set()
    for path in Path(app.core.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"app", "numpy"}
    assert not imported & {"io", "os", "pathlib", "pickle", "socket"}
