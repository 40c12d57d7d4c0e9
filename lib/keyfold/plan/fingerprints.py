"""Names an operator's state by what defines it, so that any job with the same operator can use that state."""

from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.operators.base import Operator
from keyfold.io.digest import digest
from keyfold.plan.plan import Plan

_OF_TIMES = ("time", "time_unit", "missing")
_OF_LABELS = ("target", "positive", "classes", "weight", "exposure", "label_delay", "label_known", "label_every")


def fingerprints(plan: Plan) -> dict[str, str]:
    """By each operator's name. Catalogs hold them, so what goes into one may not change."""
    return {
        operator.name: digest(operator.name, operator.layout, _inputs(plan, operator)) for operator in plan.stateful
    }


def _inputs(plan: Plan, operator: Operator) -> list[object]:
    """The settings that decide which rows feed it, and what they hold."""
    source, job = operator.source, plan.job
    needed = source.with_sources(operator.source_needs)
    derived = {**source.selection.derived}
    if source.table == OWN_TABLE:
        needed, derived = plan.reader.with_sources(needed), {**plan.reader.selection.derived, **derived}
    sums_labels = bool(operator.label_tables) and not all(a.is_plain for a in operator.aggregators)
    settings = _OF_TIMES + _OF_LABELS * (sums_labels or source.reads_labels)
    return [
        {name: expression.sql for name, expression in derived.items() if name in needed},
        source.timing and [source.timing.column, source.timing.unit, source.timing.zone],
        {name: value for name in settings if (value := getattr(job.data, name))},
    ]
