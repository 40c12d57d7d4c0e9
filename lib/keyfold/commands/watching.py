"""Joins the monitor of a job's other tables and labels to a command."""

from collections.abc import Sequence

from keyfold.commands.reading import Workplace
from keyfold.commands.row_index import map_splits
from keyfold.engine.input.reader import RowReader
from keyfold.monitoring.feed_monitor import FeedMonitor
from keyfold.plan.plan import Plan
from keyfold.progress import Progress

MOST_WARNINGS = 10


def feed_monitor(plan: Plan, reader: RowReader, place: Workplace) -> FeedMonitor:
    return FeedMonitor(plan, reader, lambda task, splits: map_splits(task, splits, "Checking the feeds", place))


def warn_of(problems: Sequence[str], progress: Progress) -> None:
    for problem in problems[:MOST_WARNINGS]:
        progress.note(f"Warning: {problem}.")
    if len(problems) > MOST_WARNINGS:
        progress.note(f"Warning: there are {len(problems) - MOST_WARNINGS:,} more such problems.")
