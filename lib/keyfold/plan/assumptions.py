"""What a validated score takes for granted. It follows from how the plan's operators see each of their sources."""

from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.input.timing import Timing
from keyfold.engine.operators.by_key import ByKey
from keyfold.engine.operators.global_statistics import OnUpdate
from keyfold.errors import listing
from keyfold.plan.plan import Plan


def assumptions(plan: Plan) -> str:
    return f"This assumes that a scored row sees {rows_seen(plan)}, and {_labels_seen(plan)}."


def rows_seen(plan: Plan) -> str:
    data, whole = plan.job.data, _tables_seen_whole(plan)
    # What is worked out over the job's own rows with no regard to their times, labels apart.
    timeless = [op for op in plan.operators if op.source.table == OWN_TABLE and not op.looks_back]
    is_counted = any(not isinstance(operator, ByKey) or operator.counts_asking_row for operator in timeless)
    has_pooled_statistics = any(statistic.on_update is OnUpdate.POOL for statistic in plan.statistics)
    if not data.time:
        rows = "the training rows and its whole batch" if data.is_pooled else "the training rows and itself"
    elif data.is_pooled and (is_counted or has_pooled_statistics):
        rows = "all rows, later ones included"
    elif is_counted:
        rows = "earlier rows, counts of words over all the job's rows"
    else:
        rows = "earlier rows" if whole else "only earlier rows"
    if not whole:
        return rows
    return f"{rows}, the whole of {listing(whole)}" + (" (even what was written later)" if data.time else "")


def _tables_seen_whole(plan: Plan) -> list[str]:
    """Those without a time, and the side tables of every table that is read for a feature."""
    untimed = [op.source.whole.name for op in plan.operators if op.source.table != OWN_TABLE and not op.looks_back]
    sides = [plan.side_name(role) for role, side in plan.sides.items() if side.table in plan.tables]
    return [*dict.fromkeys([*untimed, *map(_without_folders, sides)])]


def _without_folders(path: str) -> str:
    return next((name for name in reversed(path.split("/")) if name and "*" not in name), path)


def _labels_seen(plan: Plan) -> str:
    timing, fitted_on = plan.reader.labelling.timing, "the labels that the model was fitted on"
    if not (timing and plan.job.has_label_windows):
        return fitted_on
    return label_wait(timing) + (f", or without a window {fitted_on}" if plan.out_of_fold else "")


def label_wait(timing: Timing) -> str:
    when = f"{timing.label_every} after" if timing.ticks(timing.label_every) else "as soon as"
    return f"each label {when} it is known"
