"""Imports run one way."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Each may import those on its own line and below.
LAYERS = """
__main__ cli testing
batches
output
report
mosaics rig
pipeline mosaic_result
result prepare model presets
fusion registration registry initial experiments formation mixture linear hookspecs
stitching
resampling tables inputs overview impulses evidence
io
image filters geometry threads lazy limits
kernels simd errors figures arrays __init__
""".strip().splitlines()
# A result's own methods to save or show it.
UPWARD = {("result", "output"), ("result", "report"), ("mosaic_result", "output")}


def test_no_module_imports_one_above_it():
    ranks = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}
    upward = set()
    for file in (ROOT / "jrf").rglob("*.py"):
        own = file.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jrf":
                names = node.module.split(".")[1:2] or [each.name for each in node.names]
                assert "plugins" not in names
                upward |= {(own, name) for name in names if ranks[name] < ranks[own]}
    assert upward == UPWARD
