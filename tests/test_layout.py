import ast
from collections import Counter

from tests.helpers import ROOT


def test_no_two_classes_share_a_name():
    trees = [
        ast.parse(file.read_text()) for top in ("losses", "models", "trainer") for file in (ROOT / top).rglob("*.py")
    ]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
