"""Feature families."""

from keyfold.features.scope import Expander

EXPANDERS: dict[str, Expander] = {}
