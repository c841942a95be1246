"""Makes "tutti" a backend of torch.distributed, without importing PyTorch for a program that does not use it."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def _register() -> None:
    if importlib.import_module("torch.distributed").is_available():
        importlib.import_module("tutti.torch_backend")


class _TorchFinder(importlib.abc.MetaPathFinder):
    """Lets the usual finders find PyTorch, and registers the backend once that has been loaded."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                _register()

            spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def register_with_torch() -> None:
    if "torch" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _TorchFinder())
