import ast

from .support.corpus import ROOT

PACKAGE = ROOT / "src" / "turnloom"
LAYERS = [
    "model",
    "framing",
    "assembly",
    "wires",
    "assembler",
    "replay",
    "recording",
    "streams",
    "testing",
    "ui",
    "relay",
    "cli",
]


def test_imports_point_one_way():
    against = []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_bytes())):
            if path[0] in LAYERS and isinstance(node, ast.ImportFrom) and node.level == len(path):
                imported = (node.module or node.names[0].name).partition(".")[0]
                if imported not in LAYERS[: LAYERS.index(path[0]) + 1]:
                    against.append(f"{'/'.join(path)} imports {imported}")
    assert against == []
