"""Fills the templates. Whatever they print is escaped, so users' text stays text."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

from keyfold.errors import listing
from keyfold.report import charts, wording
from keyfold.wording import counted, printable

if TYPE_CHECKING:
    import jinja2


def render(**facts: Any) -> str:
    return _environment().get_template("page.html").render(facts)


@cache  # Compiling the templates costs more than filling them.
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keyfold.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.number, wording.score, wording.percent, counted, wording.value, listing)
    environment.filters |= {function.__name__: function for function in filters} | {"whole": "{:,}".format}
    environment.tests["finite"] = math.isfinite
    environment.globals["plot"] = charts
    return environment


def _printable(item: object) -> object:
    is_text = isinstance(item, str) and not hasattr(item, "__html__")  # As against what a macro made.
    return printable(str(item)) if is_text else item
