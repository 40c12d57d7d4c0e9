"""`data.snapshots`: the job's rows are made from a table of events. `docs/snapshots.md` has the rules."""

import datetime
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from keyfold.config import durations
from keyfold.config.by_key import TargetSpec
from keyfold.config.patterns import folded
from keyfold.config.section import Name, Names, Section, items_of
from keyfold.config.tables import Table
from keyfold.errors import suggest

if TYPE_CHECKING:
    from keyfold.config.load import JobFile

CUTOFF, LABEL, MONTH = "cutoff", "label", "month"
PLACE = "data.snapshots"
MOST_CUTOFFS = 5000
# The settings of `data` that snapshots leave no room for, each with the reason.
_RULED_OUT = {
    "train": "they are the training rows",
    "test": "the latest of them are the test rows, and `keyfold score` takes any others",
    "id": "a row is its key and its cut-off",
    "version": "a row is its key and its cut-off",
    "label_table": "their label comes from the events",
    "label_known": "a label is known at its horizon's end",
    "padded": "every row is real",
    "pooled": "a key's later rows would give its label away",
}


def _length(text: str) -> str:
    if not durations.seconds(text):
        raise ValueError("this must be longer than 0. Give a length of time, such as 30d")
    return text


def _step(text: str) -> str:
    if text.strip().lower() == MONTH:
        return MONTH
    try:
        return _length(durations.shortest(text))
    except ValueError as error:
        raise ValueError(f'{error}, or "{MONTH}"') from None


def _as_text(moment: Any) -> Any:
    return moment.isoformat() if isinstance(moment, datetime.date) else moment


Length = Annotated[durations.Duration, AfterValidator(_length)]
Moment = Annotated[Name, BeforeValidator(_as_text)]


class Snapshots(Section):
    key: Names
    table: Name = Field(alias="from")
    start: Moment
    end: Moment | None = None
    every: Annotated[str, AfterValidator(_step)]
    active: Length
    horizon: Length
    label: Name

    @property
    def longest_step(self) -> str:
        return "31d" if self.every == MONTH else self.every

    def label_delay(self, events: Table) -> str:
        """The horizon's last events are seen only after their table's delay."""
        if not (events.delay and durations.seconds(events.delay)):
            return self.horizon
        total = durations.seconds(self.horizon) + durations.seconds(events.delay)
        return durations.spelled(datetime.timedelta(microseconds=round(total * 10**6)))


def with_what_follows(settings: dict[str, Any]) -> dict[str, Any]:
    """A job's settings, with those that its snapshots imply. What is malformed is left for the validation."""
    data = settings.get("data")
    if not isinstance(data, dict) or data.get("snapshots") is None:
        return settings
    # Labels go on arriving among the test rows, so the usual default of `label_every` would hold them back for nothing.
    implied: dict[str, Any] = {"target": LABEL, "time": CUTOFF, "label_every": "1d"}
    with suppress(ValidationError, KeyError, TypeError, AttributeError):
        snapshots = Snapshots.model_validate(data["snapshots"])
        key = _columns_of(snapshots.key, settings.get("keys") or {})
        data = data | {"snapshots": data["snapshots"] | {"key": key}}
        if "*" not in (published := items_of(data.get("columns", "*"))):
            data["columns"] = [*dict.fromkeys([*key, *published])]
        events = Table.model_validate(settings["tables"][snapshots.table])
        implied |= {"label_delay": snapshots.label_delay(events)}
        implied |= {"time_unit": events.time_unit, "time_zone": events.time_zone}
    return settings | {"data": data | {name: value for name, value in implied.items() if data.get(name) is None}}


def _columns_of(key: list[str], named: dict[str, Any]) -> list[str]:
    """A named key may have earlier ones among its members."""
    for name, members in reversed(named.items()):
        key = [column for each in key for column in (items_of(members) if folded(each) == folded(name) else [each])]
    return [*{folded(column): column for column in key}.values()]


def check_snapshots(job_file: "JobFile") -> None:
    """Finds the settings that contradict them."""
    job, faults = job_file.job, job_file.faults
    if not (snapshots := (data := job.data).snapshots):
        return
    for setting, reason in _RULED_OUT.items():
        if getattr(data, setting):
            name = type(data).model_fields[setting].alias or setting
            faults.add(f"data.{name}", f"this does not go with snapshots: {reason}. Remove it.")
    for setting, column in ("target", LABEL), ("time", CUTOFF):
        if folded(getattr(data, setting)) != column:
            faults.add(f"data.{setting}", f'the {setting} of snapshots is their column "{column}". Remove this.')
    for column in (column for column in snapshots.key if folded(column) in (CUTOFF, LABEL)):
        faults.add(f"{PLACE}.key", f'snapshots make "{column}" themselves. Derive the key under another name.')
    if job.folds.kind != "forward":
        faults.add("folds.kind", "the labels of snapshots overlap in time, so validation runs forward. Remove this.")
    for number, entry in zip(job_file.entry_numbers, job.features, strict=True):
        if isinstance(entry, TargetSpec) and not entry.looks_back:
            cause = "out of fold, a snapshot would see labels whose horizons have not ended"
            faults.add(f"features[{number}].window", f'{cause}. Add "window: past".')
    if not (events := job.tables.get(snapshots.table)):
        near = suggest(snapshots.table, job.tables) or "Add it to `tables`."
        faults.add(f"{PLACE}.from", f'no table named "{snapshots.table}". {near}')
        return
    for setting in (setting for setting in ("path", "time") if not getattr(events, setting)):
        faults.add(f"tables.{snapshots.table}.{setting}", "the table that snapshots are made from needs this. Add it.")
    for setting in "time_unit", "time_zone":
        if (own := getattr(events, setting)) and own != getattr(data, setting):
            faults.add(f"data.{setting}", f'the cut-offs have that of "{snapshots.table}", {own}. Remove this.')
    least = snapshots.label_delay(events)
    if data.label_delay and durations.seconds(data.label_delay) < durations.seconds(least):
        faults.add("data.label_delay", f"a snapshot's label is not known before {least} have passed. Remove this.")
