"""Finds entities that no column names.

If a column counts the days since something happened to an entity, then `day - column` is the same in all the entity's
rows. Together with a coarse code, such as a card's, it tells entities apart. No label is needed to see this:
`day - column` repeats within a code's rows, and `day + column` does not. For days *until*, it is the other way round.
"""

import numpy as np

from keyfold.engine.input.rows import Key
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.grouping import code
from keyfold.io.arrays import to_arrow
from keyfold.search.calendar import day_sql
from keyfold.search.roles import ColumnRole, quoted
from keyfold.search.study import Study

WORK = 15e6  # Rows grouped.
MOST_ANCHORS, MOST_FOUND = 3, 3
LEAST_EXCESS = 0.02  # The share of the rows that must repeat one way and not the other.


def find_entities(study: Study) -> list[Key]:
    """Each is a column of codes and a day, which it derives."""
    if not study.job.data.time:
        return []
    rows, day = study.bench.rows, day_sql(study)
    days, anchors = floats(study.table.evaluate(day)), study.finest_first(ColumnRole.CATEGORY)[:MOST_ANCHORS]
    counts = [
        name
        for name in study.named(ColumnRole.NUMBER, ColumnRole.CATEGORY, ColumnRole.RESTATES_TIME)
        if name not in study.proposal.derived and study.profile(name).distinct > 10 and study.profile(name).are_whole
    ]
    found = []
    for name in study.budget.while_it_lasts(counts[: study.budget.affords(WORK, 2 * MOST_ANCHORS * rows.count, 300)]):
        ends = [code(to_arrow(days + sign * rows.floats(name))) for sign in (-1, 1)]
        excesses = {}
        for anchor in (anchor for anchor in anchors if anchor != name):
            since, until = (rows.groups((anchor,)).refine(end).count for end in ends)
            excesses[anchor] = until - since
        anchor = max(excesses, key=lambda anchor: abs(excesses[anchor]), default="")
        restates_time = study.proposal.roles[name] is ColumnRole.RESTATES_TIME
        is_dated = restates_time and min(len(end.vocabulary) for end in ends) < 10
        if abs(excesses.get(anchor, 0)) > max(LEAST_EXCESS * rows.count, 4 * np.sqrt(rows.count)) and not is_dated:
            found.append((excesses[anchor], name, anchor))

    keys: list[Key] = []
    for excess, name, anchor in sorted(found, key=lambda entity: -abs(entity[0]))[:MOST_FOUND]:
        sign, end, word = ("-", "start", "since") if excess > 0 else ("+", "end", "until")
        why = f"this repeats within {anchor}, so {name} counts the days {word} an event"
        keys.append((anchor, study.derive(f"{name}_{end}", f"{day} {sign} {quoted(name)}", why, ColumnRole.SOURCE)))
    return keys
