import sys

import pytest

from keyfold import registry
from keyfold.training.predictor import Predictor


def _forget():
    for each in registry.REGISTRIES:
        each.clear()
        each.update(each.own)
    for name in [
        name for name, module in sys.modules.items() if "__keyfold_plugin__" in getattr(module, "__dict__", ())
    ]:
        del sys.modules[name]
    Predictor.load.cache_clear()


@pytest.fixture(autouse=True)
def forget():
    """Forgets what was registered, as a new process would."""
    yield _forget
    _forget()
