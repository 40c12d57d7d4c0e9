"""What the user is told beside the score: what it assumed, and when to name a time."""

from collections.abc import Sequence

from keyfold.errors import listing
from keyfold.plan.assumptions import label_wait, rows_seen
from keyfold.plan.plan import Plan
from keyfold.search.holdout import Holdout
from keyfold.search.order import Leak
from keyfold.search.proposal import Proposal
from keyfold.search.roles import ColumnRole
from keyfold.search.study import Study


def suggest_time(study: Study, leaks: Sequence[Leak]) -> None:
    notes = study.proposal.notes
    if study.job.data.time:
        return
    if leaks:
        keys, order = listing(list(dict.fromkeys(" + ".join(leak.key) for leak in leaks))), leaks[0].order
        notes.append(
            f"The rows seem to be in time order (by {listing([order]) if order else 'their place in the file'}), "
            f"and the later rows of {keys} give the label away. A new row has no later rows, so the features that "
            "would see them are left out. Name each row's time in --time to get features from the earlier rows."
        )
    elif dates := study.named(ColumnRole.DATE):
        notes.append(
            f"If {listing(dates[:1])} is when each row happened and you will predict later rows, name it in --time. "
            "The score is for rows of the same period."
        )


def labels_seen(study: Study, holdout: Holdout) -> str:
    """How fresh the held-out rows' labels were."""
    if any(entry.family == "target" and entry.window for entry in study.proposal.entries):
        assert study.bench.labelling.timing
        return label_wait(study.bench.labelling.timing)
    return "no label of its own period" if holdout.is_forward else "only the training rows' labels"


def assumption(proposal: Proposal, plan: Plan) -> str:
    """`plan` is of the proposed job."""
    order = "" if plan.job.data.time else " It takes new rows to be like these; if they come later, give --time."
    return f"The score assumes that a row sees {rows_seen(plan)}, and {proposal.labels_seen}.{order}"
