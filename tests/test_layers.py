"""Imports point one way, and a class name has one definition. docs/architecture.md describes the layers."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from tests.services import ROOT

PACKAGE = ROOT / "stream_explainer"
LAYERS = [
    {"classification_metrics", "csv_tables", "errors", "hostlists", "jit", "message_formatting"}
    | {"settings", "time_conversion", "web.__init__", "web.rendering"},
    {"model_file", "jobs"},
    {"telemetry"},
    {"detection"},
    {"explain", "models"},
    {"incidents"},
    {"text"},
    {"pipeline"},
    {"training", "evaluation"},
    {"sinks"},
    {"web"},
    {"runtime"},
    {"cli"},
    {"__init__", "__main__"},
]
RANKS = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def list_imports(module):
    """Yield everything that `module` imports, also lazily or inside functions."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def list_package_imports(module):
    prefix = "stream_explainer."
    names = {name.removeprefix(prefix) for name in list_imports(module) if name.startswith(prefix)}
    return (names | {f"{name}.__init__" for name in names}) & MODULES.keys() - {module}


def get_rank(module):
    return RANKS[module if module in RANKS else module.partition(".")[0]]


def test_layers_import_only_lower_layers():
    imports = [(module, imported) for module in MODULES for imported in list_package_imports(module)]
    assert [(module, imported) for module, imported in imports if get_rank(imported) > get_rank(module)] == []


def test_imports_have_no_cycles():
    graph = {
        module: {name for name in list_package_imports(module) if not name.endswith("__init__")}
        for module in MODULES
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_layers_below_sinks_use_no_network():
    network_libraries = {"kafka", "httpx", "http", "socket", "prometheus_client"}
    for module in (module for module in MODULES if get_rank(module) < RANKS["sinks"]):
        assert not network_libraries & {name.partition(".")[0] for name in list_imports(module)}, module


def test_class_names_are_unique():
    directories = PACKAGE, ROOT / "tests", ROOT / "benchmarks", ROOT / "deploy"
    trees = (ast.parse(path.read_text()) for directory in directories for path in directory.rglob("*.py"))
    counts = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
