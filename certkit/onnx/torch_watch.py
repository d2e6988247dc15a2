"""What a torch module's Python code does during a call, beside the operations that torch records."""

import gc
import os
import random
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch

from certkit.onnx.torch_state import Snapshot

type Step = tuple[CodeType, int, str]

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CLOCKS = {"datetime.now", "datetime.utcnow", "date.today", "datetime.today"}


def own_code(module: torch.nn.Module) -> Callable[[str], bool]:
    """Whether the Python module of a name is the user's: not installed, or defining part of `module`."""
    packages = {type(part).__module__.partition(".")[0] for part in module.modules()}

    def is_own(name: str) -> bool:
        package = name.partition(".")[0]
        if package in ("torch", "certkit") or package in sys.builtin_module_names:
            return False
        path = getattr(sys.modules.get(name), "__file__", None) or ""
        return package in packages or not path.startswith(_INSTALLED)

    return is_own


class Watch:
    """The lines of the user's code that ran or raised, and any clock or source of noise that was read."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.is_own = own_code(module)
        self.original = Snapshot(module, self.is_own)
        self.snapshots = [self.original]
        self.outside: str | None = None
        self.ran: dict[CodeType, dict[str, Any]] = {}

    def snapshot(self, module: torch.nn.Module) -> Snapshot:
        self.snapshots.append(Snapshot(module, self.is_own))
        for code, namespace in self.ran.items():
            self.snapshots[-1].add_globals(code, namespace)
        return self.snapshots[-1]

    @contextmanager
    def steps(self, real: bool) -> Iterator[set[Step]]:
        """In a `real` call all of the user's code is followed, and otherwise only what has run in one."""
        steps: set[Step] = set()

        def record(frame: FrameType, event: str, _: Any) -> Any:
            if event != "return":
                steps.add((frame.f_code, frame.f_lineno, event))
            return record

        def entered(frame: FrameType, *_: Any) -> Any:
            code, namespace = frame.f_code, frame.f_globals
            if real and code not in self.ran and self._follows(frame):
                self.ran[code] = namespace
                for snapshot in self.snapshots:
                    snapshot.add_globals(code, namespace)
            return record if code in self.ran else None

        tracer, profiler, collecting = sys.gettrace(), sys.getprofile(), gc.isenabled()
        gc.disable()  # Finalisers and callbacks would count as the module's own code.
        self.outside = None
        sys.settrace(entered)
        sys.setprofile(self._called if real else None)
        try:
            yield steps
        finally:
            sys.settrace(tracer)
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler and not callable(profiler):  # cProfile's
                profiler.enable()
            if collecting:
                gc.enable()

    def _follows(self, frame: FrameType) -> bool:
        # The exporter reads the graph of a torch.fx module, and does not run the code generated from it.
        name = frame.f_globals.get("__name__")
        return self.is_own(name) if name else "fx_pytree" not in frame.f_globals

    def _called(self, _: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        clock = function.__module__ == "time" or function.__qualname__ in _CLOCKS
        if clock or function is os.urandom or isinstance(getattr(function, "__self__", None), random.Random):
            self.outside = function.__qualname__
