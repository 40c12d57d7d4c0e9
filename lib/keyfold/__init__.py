"""Features by key, on Spark or one machine, and honestly validated models on them.

Each command is a function here. `docs/python.md` is their manual.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keyfold.errors import InputError, KeyfoldError, LeakWarning
from keyfold.version import __version__ as __version__

if TYPE_CHECKING:
    from keyfold.api.batches import append, backfill, lookup, score
    from keyfold.api.commands import (
        build_features,
        check,
        export,
        forget,
        init,
        promote,
        refresh,
        rollback,
        run,
        show,
        train,
    )
    from keyfold.api.comparing import compare
    from keyfold.api.extending import register_function, register_model, register_statistic
    from keyfold.api.metrics import auc, gini
    from keyfold.api.result import Result
    from keyfold.api.scorer import Scorer, load
    from keyfold.api.transformer import KeyFeatures

# No name here may be a submodule's: importing that would replace it. Hence `build_features`, not `features`.
__all__ = [
    "InputError",
    "KeyFeatures",
    "KeyfoldError",
    "LeakWarning",
    "Result",
    "Scorer",
    "append",
    "auc",
    "backfill",
    "build_features",
    "check",
    "compare",
    "export",
    "forget",
    "gini",
    "init",
    "load",
    "lookup",
    "promote",
    "refresh",
    "register_function",
    "register_model",
    "register_statistic",
    "rollback",
    "run",
    "score",
    "show",
    "train",
]
_HOMES = {"auc": "metrics", "gini": "metrics", "Result": "result", "KeyFeatures": "transformer"}
_HOMES |= {"load": "scorer", "Scorer": "scorer", "compare": "comparing"}
_HOMES |= dict.fromkeys(["score", "append", "backfill", "lookup"], "batches")
_HOMES |= {name: "extending" for name in __all__ if name.startswith("register")}

if not TYPE_CHECKING:  # Or a type checker would pass any misspelt name.

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that `import keyfold` and `keyfold --help` are instant."""
        if name not in __all__:
            hint = ". The command `features` is keyfold.build_features" if name == "features" else ""
            raise AttributeError(f"module 'keyfold' has no attribute '{name}'{hint}")
        return getattr(importlib.import_module(f"keyfold.api.{_HOMES.get(name, 'commands')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
