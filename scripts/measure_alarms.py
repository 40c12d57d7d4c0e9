"""Counts false and true alarms on real tables: python scripts/measure_alarms.py [--tables FOLDER] [--held-out FOLDER]

It replays each table day by day through the checks that `score`, `append` and `refresh` make. Each day is tried as it
is, broken in several ways, and with an attack on it. docs/monitoring.md says what the folders hold, and has the
results. Without either, it replays the flights and their weather.
"""

import argparse
import runpy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import DAY, Timing
from keyfold.monitoring.anomalies import MANY_ROWS
from keyfold.monitoring.checks import Checker
from keyfold.monitoring.dry_labels import Labels, dry_labels
from keyfold.monitoring.reference_statistics import Reference
from keyfold.monitoring.sampling import MOST_FILES, Sample, Sampler, kind_of, sample_size
from keyfold.monitoring.silence import Calendar, active, count_days
from keyfold.monitoring.watched import Watched, codes_among
from keyfold.training.matrix import columns_of

FIRST_DAYS, DAYS_BETWEEN_BUILDS, DEAD_DAYS = 14, 28, 20
MOST_BROKEN_DAYS = 100  # Of each table, evenly spaced.
TIMING = Timing("seconds", 1, "s")
FLIGHTS = runpy.run_path(str(Path(__file__).parents[1] / "conf/demo/flights.py"))


@dataclass(frozen=True)
class Table:
    name: str
    read: Callable[[Path], pd.DataFrame]
    time: str
    keys: Sequence[str]  # The first is the one that is hashed anew, or attacked.
    amount: str | None = None
    label: str | None = None
    unused: Sequence[str] = ()  # Its id, and other times.


def parquet(*names: str) -> Callable[[Path], pd.DataFrame]:
    return lambda folder: pd.concat([pd.read_parquet(folder / f"{name}.parquet") for name in names])


def task(name: str) -> Callable[[Path], pd.DataFrame]:
    """The training rows, and the test rows with their labels."""

    def read(folder: Path) -> pd.DataFrame:
        train, test, truth = (pd.read_parquet(folder / name / f"{n}.parquet") for n in ("train", "test", "truth"))
        return pd.concat([train, test.merge(truth)])

    return read


def ieee(folder: Path) -> pd.DataFrame:
    identity = pd.read_csv(folder / "ieee_cis/identity.csv.gz")
    return pd.read_parquet(folder / "ieee_cis/transactions.parquet").merge(identity, how="left")


def weather(_: Path) -> pd.DataFrame:
    return pd.read_csv(FLIGHTS["packaged"]("weather.csv"), usecols=FLIGHTS["WEATHER"], parse_dates=["time_hour"])


def movielens(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "movielens.csv")


def polls(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "polls_us_election_2016.csv", parse_dates=["enddate"])


def cdnow(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "CDNOW_master.txt", sep=r"\s+", parse_dates=["date"], date_format="%Y%m%d")


def formula_1(name: str, keys: Sequence[str], amount: str | None, *unused: str) -> Table:
    return Table(f"formula_1 {name}", parquet(f"formula_1/tables/{name}"), "date", keys, amount, None, unused)


FLIGHT_KEYS = ["tailnum", "origin", "dest", "carrier", "flight"]
GROCERY_KEYS = ["household_id", "store_id", "product_id"]
PACKAGED = [
    Table("flights", lambda _: FLIGHTS["flights"]().to_pandas(), "departure", FLIGHT_KEYS, "distance", "late", ["id"]),
    Table("flights weather", weather, "time_hour", ["origin"], "humid"),
]
IN_FOLDER = [
    Table("ieee_cis", ieee, "TransactionDT", ["card1"], "TransactionAmt", "isFraud", ["TransactionID"]),
    *(
        Table(f"formula_1 {name}", task(f"formula_1/{name}"), "cutoff", ["driverId"], None, "label", ["id"])
        for name in ("dnf", "top3", "position")
    ),
    formula_1("results", ["driverId", "constructorId"], "laps", "resultId"),
    formula_1("qualifying", ["driverId", "constructorId"], "position", "qualifyId"),
    formula_1("standings", ["driverId"], "points", "driverStandingsId"),
    formula_1("constructor_results", ["constructorId"], "points", "constructorResultsId"),
    formula_1("constructor_standings", ["constructorId"], "points", "constructorStandingsId"),
    formula_1("races", ["circuitId"], None, "raceId"),
    Table("retail lines", parquet("retail/tables/lines"), "time", ["customer", "product"], "amount"),
    Table("retail churn", task("retail/churn"), "cutoff", ["customer"], None, "label", ["id"]),
    Table("stats_forum posts", parquet("stats_forum/tables/posts"), "time", ["user"], unused=["post"]),
    Table("stats_forum badges", parquet("stats_forum/tables/badges"), "time", ["user"]),
    Table("stats_forum links", parquet("stats_forum/tables/links"), "time", ["post", "from_post"]),
    Table("stats_forum users", parquet("stats_forum/tables/users"), "joined", ["user"]),
    Table("stats_forum active", task("stats_forum/active"), "cutoff", ["user"], None, "label", ["id"]),
    Table("loans", task("loans"), "approveddate", ["customerid"], "totaldue", "bad", ["systemloanid"]),
    Table("loans prev", parquet("loans/tables/prev"), "closeddate", ["customerid"], "totaldue", None, ["systemloanid"]),
    Table("restaurants", task("restaurants"), "visit_date", ["air_store_id"], None, "visitors", ["row"]),
    Table("shelter", task("shelter"), "DateTime", ["Breed", "Color"], None, "OutcomeType", ["AnimalID"]),
]
# The rules were settled before anyone looked at these.
HELD_OUT = [
    Table("movielens", movielens, "timestamp", ["userId", "movieId"], None, "rating"),
    Table("cdnow", cdnow, "date", ["customer_id"], "dollar_value"),
    Table("complete_journey", parquet("transactions"), "transaction_timestamp", GROCERY_KEYS, "sales_value"),
    Table("polls", polls, "enddate", ["pollster", "state"], "samplesize", unused=["startdate"]),
]


@dataclass
class Tally:
    """For each kind of batch: how many were tried, refused, and only noted."""

    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, what: str, is_refused: object, is_named: object) -> None:
        self.counts[what].update(tried=1, refused=bool(is_refused), noted=bool(is_named and not is_refused))

    def merge(self, other: "Tally") -> None:
        for what, count in other.counts.items():
            self.counts[what].update(count)

    def print(self, title: str) -> None:
        print(f"{title:<58}{'tried':>8}{'refused':>9}{'noted':>8}")
        for what, count in sorted(self.counts.items(), reverse=True):
            print(f"  {what:<56}{count['tried']:>8,}{count['refused']:>9,}{count['noted']:>8,}", flush=True)


class Replay:
    """One table, whose rows come in a file for each day."""

    def __init__(self, table: Table, folder: Path, is_verbose: bool) -> None:
        frame, self.table, self.is_verbose = table.read(folder), table, is_verbose
        times = frame.pop(table.time)
        seconds = times if times.dtype.kind == "i" else times.dt.as_unit("s").astype("int64")
        frame = frame.drop(columns=[*table.unused]).assign(seconds=seconds).sort_values("seconds", kind="stable")
        arrow = pa.Table.from_pandas(frame, preserve_index=False)
        kinds = {column.name: kind_of(column.type) for column in arrow.schema if column.name != "seconds"}
        keys = {name: (name,) for name in table.keys}
        codes = codes_among(kinds, keys.values(), [table.amount or ""])
        self.watched = Watched(kinds, kinds, keys, keys, codes, TIMING, table.label)
        self.columns, self.days = columns_of(arrow), frame["seconds"].to_numpy() // DAY
        self.rows = Sample.of(Rows(len(frame), self.columns), keys, TIMING, self.days, np.ones(len(frame)))
        self.first_seen = {}
        for name, hashes in self.rows.keys.items():
            _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
            self.first_seen[name] = firsts[places]
        self.random, self.tally = np.random.default_rng(0), Tally()

    def run(self) -> Tally:
        dates, starts, sizes = np.unique(self.days, return_index=True, return_counts=True)
        first = min(FIRST_DAYS, len(dates) // 2)
        large = np.flatnonzero(sizes[first:] >= MANY_ROWS)
        to_break = set(large[:: len(large) // MOST_BROKEN_DAYS + 1].tolist())
        for number, (start, size) in enumerate(zip(starts[first:], sizes[first:], strict=True)):
            if number % DAYS_BETWEEN_BUILDS == 0:
                self.checker = Checker(
                    self.reference(start), self.watched, {name: f" {name}" for name in self.table.keys}
                )
            self.try_sound(np.arange(start, start + size))
            if number in to_break:
                self.try_changed(np.arange(start, start + size))
        self.try_silences(dates[first:])
        return self.tally

    def reference(self, rows: int) -> Reference:
        sampler = Sampler.of([*self.watched.kinds], self.watched.keys, TIMING, [])
        last_files = frozenset(np.unique(self.days[:rows])[-MOST_FILES:].tolist())
        sampler = replace(sampler, share=sample_size(len(sampler.names)) / rows, last_files=last_files)
        columns = {name: column[:rows] for name, column in self.columns.items()}
        sample = sampler.draw_from(Rows(rows, columns), self.days[:rows], round(sampler.share * rows), seed=0)
        return Reference.of(sample, self.watched)

    def batch(self, places: np.ndarray) -> Sample:
        """Earlier batches' keys count as known."""
        batch = self.rows.take(places)
        flags = {f" {name}": 1.0 * (firsts[places] >= places[0]) for name, firsts in self.first_seen.items()}
        return replace(batch, columns={**batch.columns, **flags})

    def check(self, what: str, batch: Sample, about: str = "") -> None:
        """Only problems that name `about` count. As in `append`, one among the labels is never a refusal."""
        problems = self.checker.problems(batch, {int(file): f"file {file:.0f}" for file in np.unique(batch.files)})
        problems = [problem for problem in problems if about in problem.text]
        is_refused = any(p.is_certain and f'"{self.table.label}"' not in p.text for p in problems)
        self.tally.add(what, is_refused, problems)
        is_wrong = bool(problems) if what.startswith("sound") else is_refused == what.startswith("attack")
        if self.is_verbose and is_wrong:
            said = [problem.text + " (refused)" * problem.is_certain for problem in problems]
            print(f"    {self.table.name}, {what}, {batch.rows} rows of day {batch.seconds[0] // DAY:.0f}:", said)

    def try_sound(self, today: np.ndarray) -> None:
        day, hours = self.batch(today), self.rows.seconds[today] // 3600
        self.check("sound: a day", day)
        self.check("sound: a day in four files", replace(day, files=np.arange(day.rows) * 4.0 // day.rows))
        for hour in np.unique(hours) if np.ptp(hours) else ():
            if len(places := today[hours == hour]) >= 30:
                self.check("sound: an hour, of 30 rows or more", self.batch(places))

    def try_changed(self, today: np.ndarray) -> None:
        day, middle = self.batch(today), self.batch(today[(len(today) - MANY_ROWS) // 2 :][:MANY_ROWS])
        for size, batch in ("a day", day), ("100 rows", middle):
            for what, about, broken in self.broken(batch):
                self.check(f"broken: {what}, {size}", broken, f'"{about}"')
        for what, attack in self.attacks(day):
            self.check(f"attack: {what}, in the day's file", Sample.concat([day, attack]))
            self.check(
                f"attack: {what}, in its own file", Sample.concat([day, replace(attack, files=attack.files + 1)])
            )
            self.check(f"attack: {what}, alone", attack)

    def broken(self, batch: Sample) -> Iterator[tuple[str, str, Sample]]:
        """Each way to break a batch, with the name that the alarm should give."""
        amount, key, label = self.table.amount, self.table.keys[0], self.table.label
        factors = {"times 100": 100, "divided by 100": 0.01, "all 0": 0, "missing": np.nan, "negated": -1}
        for what, factor in factors.items() if amount else ():
            yield f"amounts {what}", str(amount), changed(batch, amount, batch.columns[str(amount)] * factor)
        yield "keys hashed anew", key, with_new_keys(batch, key, batch.keys[key] + 1)
        yield "times all 0", "seconds", replace(batch, seconds=batch.seconds * 0)
        yield "times in milliseconds", "seconds", replace(batch, seconds=batch.seconds * 1000)
        if label and np.isin(self.rows.columns[label], [0, 1]).mean() > 0.9:
            yield "labels all 1", label, changed(batch, label, np.ones(batch.rows))

    def attacks(self, day: Sample) -> Iterator[tuple[str, Sample]]:
        """Three times the day's rows, which are like its own but for the first key and the amount."""
        key, amount = self.table.keys[0], self.table.amount
        rows = day.take(self.random.integers(day.rows, size=3 * day.rows))
        usual = np.nanmedian(day.columns[amount]) if amount else 0
        tiny = changed(rows, amount, usual * self.random.uniform(0.005, 0.02, rows.rows))
        yield "many new keys", with_new_keys(tiny, key, self.random.integers(2**40, size=rows.rows) * 1.0)
        yield (
            "one new key",
            with_new_keys(changed(rows, amount, np.full(rows.rows, usual / 100)), key, np.ones(rows.rows)),
        )

    def try_silences(self, dates: np.ndarray) -> None:
        """As a feed beside a job that has rows on every day, and as the labels of a weekly `refresh`."""
        counts, every_day = count_days(self.days), np.arange(self.days[0], dates[-1] + DEAD_DAYS + 1)
        feed = active(counts)
        for day in range(dates[0], dates[-1] + 1):
            silence = Calendar(feed, every_day).silence(np.array([day]))
            self.tally.add("sound: a day of the table as a feed", False, silence)
            if silence and self.is_verbose and Calendar(feed, every_day).silence(np.array([day - 1])) is None:
                print(f"    {self.table.name}:", silence)
        is_daily = np.median(np.diff(dates)) == 1
        for day in dates[:: len(dates) // MOST_BROKEN_DAYS + 1] if is_daily else ():
            dead = Calendar(active({d: rows for d, rows in counts.items() if d <= day}), every_day)
            self.tally.add(
                f"broken: a daily feed stops for {DEAD_DAYS} days", False, dead.silence(np.array([day + DEAD_DAYS]))
            )
        for day in dates[::7] if self.table.label else ():
            before, now = self.labels_until(day - 7), self.labels_until(day)
            self.tally.add("sound: the labels at a weekly refresh", said := dry_labels(now, before), False)
            if said and self.is_verbose:
                print(f"    {self.table.name}:", said)
            if is_daily and day - DEAD_DAYS > self.days[0]:
                stuck = now.values.take(np.where(now.days < day - DEAD_DAYS, np.arange(len(now.days)), 0))
                is_dry = dry_labels(replace(now, values=stuck), self.labels_until(day - DEAD_DAYS))
                self.tally.add(f"broken: the labels are stuck for {DEAD_DAYS} days", is_dry, False)

    def labels_until(self, end: int) -> Labels:
        kept = (self.days < end) & ~np.isnan(self.rows.columns[str(self.table.label)])
        return Labels(self.columns[str(self.table.label)].filter(kept), self.days[kept], is_timed=True)


def changed(batch: Sample, name: str | None, values: np.ndarray) -> Sample:
    return replace(batch, columns={**batch.columns, name: values}) if name else batch


def with_new_keys(batch: Sample, key: str, hashes: np.ndarray) -> Sample:
    columns = {**batch.columns, key: hashes, f" {key}": np.ones(batch.rows)}
    return replace(batch, columns=columns, keys={**batch.keys, key: hashes})


def measure(tables: Sequence[Table], folder: Path, is_verbose: bool) -> None:
    total = Tally()
    for table in tables:
        tally = Replay(table, folder, is_verbose).run()
        tally.print(table.name)
        total.merge(tally)
    total.print(f"All {len(tables)} tables")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="the folder of the tables that the rules were worked out on")
    parser.add_argument("--held-out", type=Path, help="the folder of those that they were not")
    parser.add_argument("--verbose", action="store_true", help="print each false alarm and each miss")
    options = parser.parse_args()
    if options.tables or not options.held_out:
        measure([*PACKAGED, *(IN_FOLDER if options.tables else [])], options.tables, options.verbose)
    if options.held_out:
        measure(HELD_OUT, options.held_out, options.verbose)


if __name__ == "__main__":
    main()
