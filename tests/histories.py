"""Random histories of a schedule, played against keyfold's public functions and checked against a plain loop.

A history is plain data, so that it shrinks and can be replayed: `job` has some of `OPTIONS`, and each of its `steps` is
`[change, table, choice, then]`. The change is a method of `Inputs`, and `then` one of `Schedule`. A change that the
job or the table does not allow delivers a new day instead. To add an option, list it and use it in `job_of`.
An edited job and a challenger have other `FEATURE_OPTIONS`, and each model must go on with those that it was fitted on.
"""

import contextlib
import io
import json
import random
import shutil
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from hypothesis import HealthCheck, Phase, Verbosity, assume, given, seed, settings
from hypothesis import strategies as st

import keyfold
from keyfold.io.location import Location
from keyfold.store.runs import Store
from tests.doors import rows_in
from tests.harness import Project
from tests.lakes import DeltaWriter
from tests.oracles import assert_same, by_job

NO_YES = [False, True]
FEATURE_OPTIONS = ["sums", "distinct", "target", "weights", "windows", "lags", "feature as key", "forms", "frauds"]
# The first value of each is the plainest, which a history shrinks to.
OPTIONS = {
    "time": [None, "seconds", "timestamps"],
    "pooled": [None, True, False],
    "id": [None, "in order", "random", "text"],
    "version": NO_YES,
    "format": ["parquet", "parquet and csv", "delta"],
    "model": [False, False, True],
    "several splits": [False, False, True],
    "logins": [None, "no id", "id", "version"],
    "shops": NO_YES,
    "devices": NO_YES,
    "reports": NO_YES,
    **dict.fromkeys(FEATURE_OPTIONS, NO_YES),
}
CHANGES = [
    *["new", "late", "resend", "resend_part", "correct", "delete_row", "remove", "bring_back"],
    *["widen", "label", "other_version", "compact"],
]
THEN = [
    *["wait", "append", "refresh", "rollback", "observe", "many_appends"],
    *["backfill", "lookup", "edit", "build", "challenge", "promote", "forget"],
]
OWN, SIDES = ("train", "test"), ("shops", "devices")
START, STEP = 1_700_000_000, 2_777  # Seconds. No row falls on a midnight, which could make its time a date.
SHOPS = "abcdefgh"
FIRST_ROWS = {"train": 30, "test": 26, "shops": 3}  # Enough for a single row to be known with no id.


def job_of(options):
    is_timed, has_id = bool(options["time"]), bool(options["id"])
    data = {"train": "train", "test": "test", "target": "y"}
    features, tables, joins = [{"count": "card"}], {}, []
    if is_timed:
        data |= {"time": "at", "label_every": "1h"}
    if options["pooled"] is not None:
        data["pooled"] = options["pooled"]
    if has_id:
        data |= {"id": "id"} | ({"version": "version"} if options["version"] else {})
    if options["sums"]:
        features.append({"aggregate": "amount", "by": "card", "stats": ["sum", "max", "mean"]})
    if options["distinct"]:
        features.append({"nunique": "shop", "by": "card"})
    if options["target"]:
        features.append({"target": "card", "smoothing": 2})
    if options["weights"]:
        features.append({"target": "shop", "weight": "weight"})
    if options["windows"] and is_timed:
        features.append({"aggregate": "amount", "by": "shop", "stats": ["sum"], "window": "9h"})
        features += [{"target": "card", "window": window} for window in ("9h", "past")]
    if options["lags"] and is_timed:
        features += [{"previous": "amount", "by": "card"}, {"since": "card", "of": "previous"}]
    if options["forms"]:
        features.append({"aggregate": "amount", "by": "card", "stats": ["skew"], "where": "weight > 1"})
        features.append({"count": "shop", "per": "weight"})
    if options["forms"] and is_timed:
        features.append({"aggregate": "amount", "by": "shop", "stats": ["first", "slope"]})
        features.append({"aggregate": "amount", "by": "card", "stats": ["sum"], "last": 2})
    if options["frauds"] and is_timed:
        features.append({"since": "shop", "of": "previous", "where": "y > 1", "name": "since_target"})
        features.append({"target": "shop", "half_life": "9h"})
    if options["feature as key"] and is_timed:
        features += [{"count": "card", "window": "9h"}, {"count": "card_count_9h", "window": "past"}]
    elif options["feature as key"]:
        features.append({"count": "card_count"})
    if options["logins"]:
        known_by = {"no id": {}, "id": {"id": "id"}, "version": {"id": "id", "version": "version"}}[options["logins"]]
        tables["logins"] = {"path": "logins"} | ({"time": "at"} if is_timed else {}) | known_by
        features.append({"count": "card", "from": "logins"} | ({"window": "9h"} if is_timed else {}))
        features.append({"aggregate": "amount", "by": "card", "stats": ["sum"], "from": "logins"})
    if options["shops"]:
        joins.append({"table": "shops", "key": "shop"})
        features.append({"count": "town"})
    if options["devices"] and has_id:
        joins.append({"table": "devices", "key": "id"})
        features.append({"nunique": "device", "by": "card"})
    if options["reports"] and has_id and is_timed:
        tables["reports"] = {"path": "reports", "time": "at"}
        data["labels"] = {"from": "reports", "default": 0, "final_after": "3h"}
    return {
        "data": data | ({"join": joins} if joins else {}),
        "tables": tables,
        "features": features,
        "folds": {"count": 2},
        "model": {"max_rounds": 2},
        "engine": {"split_rows": 100, "buckets": 2} if options["several splits"] else {},
        "keep": 3,
        "output": "out",
    }


def reads_labels(entry):
    return "target" in entry or entry.get("where", "").startswith("y ")


def tables_of(job):
    return [*OWN, *job["tables"], *(join["table"] for join in job["data"].get("join", []))]


class Folder:
    """A table with a file for each delivery. The names do not come in order."""

    def __init__(self, folder, suffixes):
        self.project, self.suffixes = Project(folder), suffixes

    def name(self, number):
        return f"{number * 37 % 101:03}-{number}.{self.suffixes[number % len(self.suffixes)]}"

    def put(self, number, table, _):
        self.project.write(self.name(number), table)

    def drop(self, number):
        (self.project.folder / self.name(number)).unlink()


class Lake(DeltaWriter):
    """A Delta table with a commit for each change. A delivery is the rows with one value of `sent`."""

    def __init__(self, folder):
        self.folder, self.sent, self.schema = folder, {}, None
        self.column = f"sent_{folder.name}" if folder.name in SIDES else "sent"

    def name(self, number):
        return number

    def put(self, number, table, whole):
        """`whole()` gives all rows, which a wider type takes writing again."""
        schema = pa.unify_schemas([self.schema or table.schema, table.schema], promote_options="permissive")
        if schema != self.schema:
            self._write(whole().cast(schema, safe=False), mode="overwrite", schema_mode="overwrite")
        elif number in self.sent:
            condition = f"{self.column} = {self.sent[number]}"
            self._write(table.cast(schema, safe=False), mode="overwrite", predicate=condition)
        else:
            self.append(table.cast(schema, safe=False))
        self.schema, self.sent[number] = schema, table[self.column][0].as_py()

    def drop(self, number):
        self.delete(f"{self.column} = {self.sent.pop(number)}")


class Inputs:
    """The job's tables, the changes that befall them, and the rows that should exist.

    A row's `n` says which row it is, whatever keyfold is told. No feature reads `n` or `sent`, the number of its
    delivery. The first delivery of a table is never removed, so no table is empty. A change returns whether it applied.
    """

    def __init__(self, folder, options):
        self.options, self.job = options, job_of(options)
        self.is_lake, self.random = options["format"] == "delta", random.Random(0)
        self.serials, self.numbers, self.clock = count(), count(), START
        self.cards, self.fractions = [0, 1, 2, 3], False
        names = tables_of(self.job)
        self.stores = {name: self._store(folder / name) for name in names}
        self.deliveries, self.withdrawn = {name: {} for name in names}, {name: [] for name in names}
        self.ever_tested = set()
        self.left_in_test = set()  # Rows that have become training rows, and are still in the test table.
        self.is_appended = True  # Whether keyfold has seen all changes.
        for name in names:
            self.deliver(name, self.new_rows(name, FIRST_ROWS.get(name, 8)))

    def _store(self, folder):
        if self.is_lake:
            return Lake(folder)
        # Only the job's own files are known as copies across formats.
        suffixes = ["parquet", "csv"] if folder.name in OWN else ["csv"]
        return Folder(folder, suffixes if "csv" in self.options["format"] else ["parquet"])

    def settings(self, name):
        return self.job["data"] if name in OWN else self.job["tables"].get(name, {})

    def rows(self, name):
        """All that were delivered, in the order of the listing."""
        deliveries = self.deliveries[name]
        return [row for number in sorted(deliveries, key=self.stores[name].name) for row in deliveries[number]]

    def serials_in(self, *names):
        return {row["n"] for name in names for row in self.rows(name)}

    def existing(self):
        """For each table, the rows that a full build should count."""
        tables = {}
        for name in self.deliveries:
            by_serial = {}
            for row in self.rows(name):
                if row["n"] not in by_serial or row["version"] > by_serial[row["n"]]["version"]:
                    by_serial[row["n"]] = row
            tables[name] = list(by_serial.values())
        training = self.serials_in("train")
        return tables | {"test": [row for row in tables["test"] if row["n"] not in training]}

    def new_rows(self, name, size, is_late=False):
        draw, rows = self.random, []
        if name == "shops":
            free = sorted(set(SHOPS) - {row["shop"] for row in self._ever(name)})
            return [{"n": next(self.serials), "shop": shop, "town": draw.randrange(3)} for shop in free[:size]]
        if name == "devices":
            taken = {row["id"] for row in self._ever(name)}
            free = list(dict.fromkeys(row["id"] for role in OWN for row in self.rows(role) if row["id"] not in taken))
            chosen = draw.sample(free, min(size, len(free))) if is_late else free[-size:]
            return [{"n": next(self.serials), "id": id_, "device": draw.randrange(9)} for id_ in chosen]
        if name == "reports":
            return self._reports(size, is_late)
        for _ in range(size):
            if name in OWN and not is_late:
                self.clock += STEP * (draw.random() < 0.9)  # Some rows share an instant.
            at = draw.randrange(START, self.clock) if is_late else self.clock - (name not in OWN) * draw.randrange(9999)
            rows.append(self.identity() | {"at": at, "shop": draw.choice(SHOPS[:5])} | self._values())
        return rows

    def identity(self):
        n = next(self.serials)
        scattered = random.Random(n).randrange(10**12)
        return {"n": n, "id": {"random": scattered, "text": f"p{scattered:x}"}.get(self.options["id"], n), "version": 0}

    def _values(self):
        draw = self.random
        amount = draw.randrange(1, 10**4) + (0.25 if self.fractions else 0)
        return {
            "card": draw.choice(self.cards) if draw.random() < 0.93 else None,
            "amount": amount if draw.random() < 0.9 else None,
            "weight": draw.randrange(1, 4),
            "y": draw.randrange(4),  # An amount, so that no fold lacks a class.
        }

    def _reports(self, size, is_late):
        """Late ones repeat or reverse earlier ones too. No two of a row have one time."""
        own, earlier = self.rows("train") + self.rows("test"), self.rows("reports")
        about = self.random.sample(own[:30] if not earlier else own, size)
        times = {row["id"]: row["at"] + 3000 for row in about} if not is_late else {}
        if is_late:
            about[::2] = self.random.choices(earlier, k=len(about[::2]))
        return [
            {"n": n, "id": row["id"], "at": times.get(row["id"], self.clock) + n, "y": self.random.randrange(3)}
            for row, n in zip(about, self.serials, strict=False)
        ]

    def _ever(self, name):
        return self.rows(name) + [row for rows in self.withdrawn[name] for row in rows]

    def table(self, name, rows):
        """In the narrowest types that hold the values."""
        columns = {column: [row[column] for row in rows] for column in rows[0]}
        if name in ("test", "logins") or (name == "train" and "labels" in self.job["data"]):
            del columns["y"]
        if name in SIDES:  # No two joined tables may have a column of one name.
            columns[f"sent_{name}"] = columns.pop("sent")
            del columns["n"], columns["version"]
        for column in {"card", "amount"} & columns.keys():
            known = [value for value in columns[column] if value is not None]
            whole = pa.int64() if max(known, default=0) >= 2**31 else pa.int32()
            columns[column] = pa.array(columns[column], pa.float64() if float in map(type, known) else whole)
        if "at" in columns and self.options["time"] == "timestamps":
            columns["at"] = pa.array([at * 10**6 for at in columns["at"]], pa.timestamp("us"))
        return pa.table(columns)

    def deliver(self, name, rows, is_copy=False):
        number = next(self.numbers)
        if rows:
            self._put(name, number, rows if is_copy else [{"version": 0} | row | {"sent": number} for row in rows])
        return bool(rows)

    def _put(self, name, number, rows):
        self.deliveries[name][number] = rows
        self.stores[name].put(number, self.table(name, rows), lambda: self.table(name, self.rows(name)))
        if name == "test":
            self.ever_tested |= {row["n"] for row in rows}
            self.left_in_test = set()

    def _drop(self, name, number):
        self.stores[name].drop(number)
        return self.deliveries[name].pop(number)

    def _rewrite(self, names, change):
        """Passes every delivery through `change`, the withdrawn ones too."""
        for name in names:
            self.withdrawn[name] = [change(rows) for rows in self.withdrawn[name]]
            for number, rows in list(self.deliveries[name].items()):
                if not (changed := change(rows)):
                    self._drop(name, number)
                elif changed != rows:
                    self._put(name, number, changed)

    def _pick(self, name, choice, may_be_first=True):
        numbers = list(self.deliveries[name])[0 if may_be_first else 1 :]
        return numbers[-1 - choice % len(numbers)] if numbers else None

    def _some(self, name, choice):
        return self.deliveries[name][self._pick(name, choice)]

    def _anchors(self, name):
        """The first row of a table stays there."""
        return {next(iter(self.deliveries[table].values()))[0]["n"] for table in (OWN if name in OWN else [name])}

    def change(self, change, name, choice):
        if not getattr(self, change)(name, choice):
            self.new(name, choice)
        training_rows_in_test = self.serials_in("train") & self.serials_in("test")
        self.left_in_test &= training_rows_in_test
        if training_rows_in_test - self.left_in_test:
            self.clear_test()
        self.is_appended = False

    def clear_test(self):
        """Takes the training rows out of the test table, as the manual asks before a full build."""
        training, withdrawn = self.serials_in("train"), self.withdrawn["test"]
        self._rewrite(["test"], lambda rows: [row for row in rows if row["n"] not in training])
        self.withdrawn["test"], self.left_in_test = withdrawn, set()

    def new(self, name, choice):
        return self.deliver(name, self.new_rows(name, 2 if name == "shops" else 2 + choice))

    def late(self, name, choice):
        return self.deliver(name, self.new_rows(name, 2 + choice, is_late=True))

    def resend(self, name, choice):
        """With an id the rows have another `sent`. Without one only a file can be known as a copy."""
        has_id = "id" in self.settings(name)
        return (has_id or not self.is_lake) and self.deliver(name, self._some(name, choice), is_copy=not has_id)

    def resend_part(self, name, choice):
        if "id" not in (table := self.settings(name)):
            return False
        again = self._some(name, choice)[-3:]
        if name == "test" and "time" in table and "version" not in table and not self.is_lake:
            again = [row | {"amount": self._values()["amount"]} for row in again]  # The first by name holds.
        return self.deliver(name, [*again, *self.new_rows(name, choice), *again[: choice % 2]])

    def correct(self, name, choice):
        """In every delivery that holds the row. For a lake table this is an UPDATE."""
        rows, table = self._some(name, choice), self.settings(name)
        row, values = rows[choice % len(rows)], self._values()
        if name in SIDES:
            update = {"town" if name == "shops" else "device": self.random.randrange(3, 6)}
        elif name == "reports" or (name == "train" and choice % 2):
            update = {"y": (row["y"] + 1) % 4}
        elif "id" in table and ("time" in table or "version" in table or row["n"] not in self.ever_tested):
            update = values
        else:
            update = values | self.identity()  # Here other values make another row.

        def corrected(rows):
            return [old | update if (old["n"], old["version"]) == (row["n"], row["version"]) else old for old in rows]

        self._rewrite(OWN if name in OWN else [name], corrected)
        return True

    def delete_row(self, name, choice):
        rows = self._some(name, choice)
        gone = {rows[-1 - choice % len(rows)]["n"]} - self._anchors(name)
        self._rewrite(OWN if name in OWN else [name], lambda rows: [row for row in rows if row["n"] not in gone])
        return bool(gone)

    def remove(self, name, choice):
        if (number := self._pick(name, choice, may_be_first=False)) is not None:
            self.withdrawn[name].append(self._drop(name, number))
        return number is not None

    def bring_back(self, name, choice):
        if not self.withdrawn[name]:
            return self.remove(name, choice)
        present = {(row["n"], row["version"]) for row in self.rows(name)}
        rows = [row for row in self.withdrawn[name].pop() if (row["n"], row["version"]) not in present]
        return self.deliver(name, rows, is_copy="id" not in self.settings(name))

    def widen(self, name, choice):
        if name not in (*OWN, "logins"):
            return False
        if choice % 3 == 2:
            self.fractions = True
        else:
            self.cards.append([2**40, 2.5][choice % 3])
        first, *rest = self.new_rows(name, 4)
        return self.deliver(name, [first | {"card": self.cards[-1]}, *rest])

    def label(self, _, choice):
        """Test rows return as training rows. They may stay in the test table too, if keyfold has seen them there."""
        wanted = {row["n"] for row in self._some("test", choice // 2)[-5:]} - self._anchors("test")
        rows = [row for row in self.existing()["test"] if row["n"] in wanted]
        if choice % 2 and self.is_appended:
            self.left_in_test |= wanted
        return self.deliver("train", rows, is_copy="id" not in self.job["data"])

    def other_version(self, name, choice):
        """A newer one, or now and then an older one, with other values and another time."""
        if "version" not in self.settings(name):
            return False
        version = next(self.numbers) * (-1 if choice % 4 == 3 else 1)
        rows = {row["n"]: row for row in self._some(name, choice)[-3:]}.values()
        return self.deliver(name, [row | self._values() | {"at": row["at"] - 7, "version": version} for row in rows])

    def compact(self, name, choice):
        if self.is_lake:
            lake = self.stores[name]
            return lake.table.optimize.z_order([lake.column]) if choice % 2 else lake.table.optimize.compact()
        first, *later = self.deliveries[name]
        in_first = {(row["n"], row["version"]) for row in self.deliveries[name][first]}
        rows = {(row["n"], row["version"]): row for number in later for row in self._drop(name, number)}
        return self.deliver(name, [row for key, row in rows.items() if key not in in_first], is_copy=True)


class Schedule:
    """The commands that may follow a change, and what must hold after them."""

    def __init__(self, folder, options, spark):
        self.folder, self.inputs, self.on = folder, Inputs(folder, options), {"spark": spark} if spark else {}
        self.out, self.store = folder / "appended", Store(Location.parse(str(folder / "out")))
        self._write_job(self.inputs.job)
        self.jobs, self.fitted = {}, {}  # By each model's run: its job, and its rows' out-of-fold predictions.
        self._note_model((keyfold.run if options["model"] else keyfold.build_features)(self.job_file, **self.on))
        self.built = self.inputs.serials_in(*OWN)
        self.never_left, self.due, self.written = set(self.built), set(), []
        self.in_state = self.inputs.existing()  # None after a refresh or a rollback, until the next append.

    def _write_job(self, job):
        self.edited, self.job_file = job, Project(self.folder).write("job.yaml", yaml.safe_dump(job, sort_keys=False))

    def _note_model(self, result, job=None):
        if (model := result.to_dict()["model"]) and model["run"] not in self.jobs:
            rows = zip(result.train.to_pylist(), result.out_of_fold["prediction"].to_pylist(), strict=True)
            self.jobs[model["run"]] = job or self.edited
            self.fitted[model["run"]] = {row["n"]: predicted for row, predicted in rows if row["y"] is not None}

    def _model(self, name=None):
        return self.store.named()[name] if name else self.store.published().model

    def _job(self, name=None):
        """Whose features a model is to be served."""
        return self.jobs[model.run] if (model := self._model(name)) else self.edited

    def _served(self):
        """For each model that is kept up, its name and how a command is told of it."""
        return [(None, self.on), *((name, self.on | {"model": name}) for name in self.store.named())]

    def _other_job(self):
        options = self.inputs.options
        flipped = self.inputs.random.sample(FEATURE_OPTIONS, 2)
        return job_of(options | {name: not options[name] for name in flipped})

    def wait(self):
        pass

    def append(self):
        before, earlier = self.in_state, self.written
        self._append()
        self._assert_new_rows_have_their_values(before, earlier)
        self._assert_loaded_scorer_is_right()

    def _append(self):
        keyfold.append(self.job_file, self.out, accept=True, **self.on)
        self._note_state()
        self.due |= self.inputs.serials_in(*OWN) - self.built
        self.written = rows_in(*sorted(self.out.glob("*.parquet")))
        written = Counter(row["n"] for row in self.written)
        assert [n for n, times in written.items() if times > 1] == [], "written more than once"
        assert self.due - written.keys() == set(), "never written"
        assert self.never_left & written.keys() == set(), "written, though the first build had them"

    def _note_state(self):
        self.in_state, self.inputs.is_appended = self.inputs.existing(), True
        self.never_left &= self.inputs.serials_in(*OWN)

    def refresh(self):
        self.inputs.clear_test()
        self._note_model(keyfold.refresh(self.job_file, accept=True, **self.on))
        self._note_build()

    def _note_build(self):
        self._note_state()
        self._assert_loaded_scorer_is_right()
        self.in_state = None  # The next append writes rows with their published values.

    def rollback(self):
        """Of the append that takes this change in."""
        self._append()
        self.inputs.clear_test()
        if not keyfold.show(self.job_file).to_dict()["runs"][0]["current"]:
            keyfold.rollback(self.job_file)
            self._write_job(self.edited if self._model() else self.inputs.job)  # With no model an edit is refused.
            self.due = set()  # Rows that the inputs lose before the next append may go with the run that is undone.
        self.in_state, self.inputs.is_appended = None, False

    def many_appends(self):
        """Enough for segments to be merged."""
        for _ in range(9):
            self._append()
            self.inputs.change("new", "train", 0)
        self.append()

    def observe(self):
        self.append()
        inputs, scorer, tables = self.inputs, keyfold.load(self.job_file, **self.on), self.inputs.existing()
        for name in [name for name in ("train", "logins") if name in tables]:
            new = [row | {"sent": -1} for row in inputs.new_rows(name, 3, is_late=inputs.random.random() < 0.5)]
            held = tables[name][:2] if "id" in inputs.settings(name) else []
            for rows in new + new[:1], held + new[1:]:
                scorer.observe(inputs.table(name, rows).to_pylist(), table=None if name == "train" else name)
            tables[name] = tables[name] + new
        probe = self._probe()
        self._assert_values(scorer.score(inputs.table("test", probe).to_pylist()), probe, tables)

    def edit(self):
        """Nothing is built, and the current model goes on as it was."""
        if not self._model():
            self.refresh()
        self._write_job(self._other_job())

    def build(self):
        """Of other features, beside which the current model goes on."""
        self.edit()
        self._before_unscheduled_build()
        keyfold.build_features(self.job_file, **self.on)
        self._note_build()

    def challenge(self):
        self._before_unscheduled_build()
        job, name, current = self._other_job(), self.inputs.random.choice("ab"), self._model()
        result = keyfold.run(self.job_file, name=name, features=job["features"], **self.on)
        self._note_model(result, job)
        assert self._model() == (current or self._model(name))
        assert not current or "failed" not in result.to_dict()["model"]["comparison"]["reason"]
        self._note_build()

    def _before_unscheduled_build(self):
        """Only a job that has appended owes the rows that such a build takes in first."""
        if not self.store.published().history.appends:
            self._append()
        self.inputs.clear_test()

    def promote(self):
        if not self.store.named():
            self.challenge()
        keyfold.promote(self.job_file, name := self.inputs.random.choice(sorted(self.store.named())), **self.on)
        assert self._model() == self._model(name)
        self.in_state = None  # The next append may write rows that the other model's build took in.

    def forget(self):
        if not self.store.named():
            self.promote()
        keyfold.forget(self.job_file, name := self.inputs.random.choice(sorted(self.store.named())))
        assert name not in self.store.named()

    def lookup(self):
        self.append()
        probe = [row | {"is training": True} for row in self._probe()]  # To the loop, such a row does not add itself.
        pq.write_table(
            self.inputs.table("test", probe).drop_columns("is training"), file := self.folder / "keys.parquet"
        )
        for name, how in self._served():
            found = keyfold.lookup(self.job_file, file, **how).to_pylist()
            self._assert_values(found, probe, self.in_state, name, batch=[])

    def backfill(self):
        """Of the inputs as they are, whether or not they have been appended."""
        inputs, ends = self.inputs, {}
        inputs.clear_test()
        inputs.is_appended = False
        tables = inputs.existing()
        rows = [row | {"is training": True} for row in tables["train"]] + tables["test"]
        if inputs.options["time"]:
            start, end = sorted(row["at"] for row in inputs.random.sample(rows, 2))
            rows = [row for row in rows if start <= row["at"] <= end]
            as_given = (
                int if inputs.options["time"] == "seconds" else lambda at: datetime(1970, 1, 1) + timedelta(0, at)
            )
            ends = {"start": as_given(start), "end": as_given(end + 1)}
        for name, how in self._served():
            out = self.folder / f"backfilled-{next(inputs.numbers)}"
            for _ in range(2):
                keyfold.backfill(self.job_file, out, **ends, **how)
            written = rows_in(*sorted(out.glob("*.parquet")))
            assert sorted(row["n"] for row in written) == sorted(row["n"] for row in rows), "not each row once"
            found = [by_serial(written)[row["n"]] for row in rows]
            self._assert_values(found, rows, tables, name, batch=[], in_folds=True)
            if model := self._model(name):
                self._assert_predicted_honestly(found, self.fitted[model.run])

    def _assert_predicted_honestly(self, found, out_of_fold):
        """Without an id, a new row that has taken a fitted one's place may pass for it."""
        for row in found:
            if row["n"] in out_of_fold:
                assert row["prediction"] == out_of_fold[row["n"]], "a fitted row has not its out-of-fold prediction"
            elif self.inputs.options["id"]:
                assert row["prediction"] is not None, "a row that was not fitted on has no prediction"

    def finish(self):
        if self.in_state is None or not self.inputs.is_appended:
            self._append()
        probe = self._probe()
        file = self.folder / "probe.parquet"
        pq.write_table(self.inputs.table("test", probe), file)
        keyfold.score(self.job_file, file, self.folder / "scores", **self.on)
        self._assert_probed(probe, rows_in(*sorted(self.folder.glob("scores/*.parquet"))))

    def _probe(self):
        """Each card after all other rows, and two rows among them."""
        inputs = self.inputs
        times = [inputs.clock + 1000] * len(cards := [*inputs.cards, None, 99]) + [START + 9999, inputs.clock - 9999]
        return [
            inputs.identity()
            | {"at": at, "shop": SHOPS[i % 6], "card": card, "amount": 7, "weight": 1, "y": 0, "sent": -1}
            for i, (at, card) in enumerate(zip(times, [*cards, 0, 1], strict=True))
        ]

    def _assert_loaded_scorer_is_right(self):
        self._assert_probed(self._probe())

    def _assert_probed(self, probe, *of_current_model):
        """Each model's loaded scorer gives the probe the right values, and so do the others."""
        rows = self.inputs.table("test", probe).to_pylist()
        for name, how in self._served():
            job = self._job(name)
            scored = [keyfold.load(self.job_file, **how).score(rows), *(() if name else of_current_model)]
            for found in scored:
                self._assert_values(found, probe, self.in_state, name)
            if "labels" in job["data"] and any(map(reads_labels, job["features"])):
                expected = self._fresh_scorer(job).score(rows)
                for found in scored:
                    assert_same(found, [{name: row[name] for name in row if "_target" in name} for row in expected])

    def _assert_new_rows_have_their_values(self, before, earlier):
        """Where nothing but new rows of one table came, they are one batch beside the rows before."""
        now, had = self.in_state, {row["n"] for row in earlier} | self.built
        changed = [name for name in now if before and by_serial(now[name]) != by_serial(before[name])]
        if changed not in (["train"], ["test"]):
            return
        new = [row for row in now[changed[0]] if row["n"] not in had]
        if new and by_serial(before[changed[0]] + new) == by_serial(now[changed[0]]):
            written = by_serial(self.written)
            self._assert_values([written[row["n"]] for row in new], new, before)

    def _assert_values(self, found, rows, tables, model=None, batch=None, in_folds=False):
        """The loop does not know which rows of a table of labels are final, or which fold a row is in."""
        job = self._job(model)

        def is_known(entry):
            is_out_of_fold = in_folds and "target" in entry and not entry.keys() & by_job.LOOKING_BACK
            return not (is_out_of_fold or (reads_labels(entry) and "labels" in job["data"]))

        known = job | {"features": [*filter(is_known, job["features"])]}
        assert_same(found, by_job.features(known, tables, rows, batch, regroup="time" in job["data"]))

    def _fresh_scorer(self, job):
        """Of a full build that is given each row once, in one file for each table."""
        fresh = Project(self.folder / "fresh")
        shutil.rmtree(fresh.folder, ignore_errors=True)
        for name, rows in self.in_state.items():
            fresh.write(f"{name}/all.parquet", self.inputs.table(name, rows))
        keyfold.build_features(fresh.write("job.yaml", yaml.safe_dump(job, sort_keys=False)))
        return keyfold.load(fresh.job_file)


def by_serial(rows):
    return {row["n"]: row for row in rows}


def play(history, spark=None):
    """Raises if keyfold does, or if it gives a wrong value, or writes a row twice or never."""
    options = {name: values[0] for name, values in OPTIONS.items()} | history["job"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        schedule = Schedule(Path(folder), options, spark)
        for change, table, choice, then in history["steps"]:
            schedule.inputs.change(change, table, choice)
            getattr(schedule, then)()
        schedule.finish()


def weighted(values, **weights):
    return st.sampled_from([value for value in values for _ in range(weights.get(value, 1))])


@st.composite
def histories(draw):
    options = {name: draw(st.sampled_from(values)) for name, values in OPTIONS.items()}
    step = st.tuples(
        weighted(CHANGES),
        weighted(tables_of(job_of(options)), train=3, test=2),
        st.integers(0, 5),
        weighted(THEN, wait=18, append=36, refresh=4, rollback=8, observe=5, **dict.fromkeys(THEN[6:], 3)),
    )
    # An empty place is drawn like a step, so that a history is long at first and each step can shrink away alone.
    places = draw(st.tuples(*[st.tuples(weighted([False, True, True, True]), step)] * 5))
    return {
        "job": {name: value for name, value in options.items() if value != OPTIONS[name][0]},
        "steps": [list(step) for is_taken, step in places if is_taken],
    }


def search(number, start=0, shrinks=150, play=play):
    """Plays so many histories. Returns the simplest one that fails within `shrinks` more plays, and its error."""
    errors, failures = {}, []

    @seed(start)
    @settings(
        max_examples=number,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(histories())
    def holds(history):
        nonlocal shrinks
        text = json.dumps(history)
        assume(failures or text not in errors)  # One that was played does not count again.
        if text not in errors and (not failures or shrinks > 0):
            shrinks -= bool(failures)
            try:
                errors[text] = play(history)
            except Exception as error:
                errors[text] = error
        if errors.get(text):
            failures.append((history, errors[text]))
            raise Failed

    with contextlib.suppress(Failed):
        holds()
    return failures[-1] if failures else None  # Hypothesis ends by trying the simplest again.


class Failed(Exception):
    pass


def how_to_replay(history):
    return f"python scripts/prove_histories.py --replay '{json.dumps(history)}'"
