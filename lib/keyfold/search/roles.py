"""What each column is, judged by its values alone: never by its name, and never by the labels."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.grouping import Coded, code
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array, present
from keyfold.io.types import is_number, is_time
from keyfold.training.profile import Profile
from keyfold.training.text import is_free_text

FEWEST_CODES = 20  # Trees tell fewer integers apart as numbers, whatever they stand for.
MOST_STRAY_WORDS = 3  # Among numbers or dates in text.
MARKERS = (-1, -9, -99, -999, -9999, -99999)
_NUMERAL = r"^\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*$"  # A leading zero makes a code of it.
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?$"


class ColumnRole(StrEnum):
    TARGET = "target"
    ID = "id"
    TIME = "time"
    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    ENTITY = "entity"  # Its rows stay in one fold, and the model does not see it.
    TEXT = "free text"
    RESTATES_TIME = "restates the time"
    CONSTANT = "constant"
    NOT_IN_TEST = "not in the test table"
    SOURCE = "only a source"  # Of a key or of a derived column.
    OTHER = "other"  # A weight, a fold, what the user drops, or a type that no model takes.


def quoted(name: str) -> str:
    """A column's name in SQL, where any word may be a keyword."""
    return '"' + name.replace('"', '""') + '"'


def role_of(column: Coded) -> ColumnRole:
    profile, type_ = Profile.of(column), column.vocabulary.values.type
    if profile.distinct == 0 or profile.rows[0] == len(column):
        return ColumnRole.CONSTANT
    if is_time(type_):
        return ColumnRole.DATE
    if not (profile.is_text or is_number(type_)):
        return ColumnRole.NUMBER if pa.types.is_temporal(type_) else ColumnRole.OTHER
    if profile.is_text and is_free_text(profile):
        return ColumnRole.TEXT
    is_unique = profile.distinct == len(column) >= FEWEST_CODES
    if is_unique and (profile.is_text or (profile.are_whole and _is_serial(column))):
        return ColumnRole.ID
    return ColumnRole.CATEGORY if holds_codes(profile) else ColumnRole.NUMBER


def holds_codes(profile: Profile) -> bool:
    """Text does. So do integers whose neighbours are unrelated: a measure's neighbouring values are about as common."""
    if profile.is_text or profile.distinct < FEWEST_CODES or not profile.are_whole:
        return profile.is_text
    numbers = profile.numbers
    order = np.argsort(numbers)
    sizes, gaps = np.log(profile.rows[order]), np.log(np.diff(numbers[order]).clip(1))
    if numbers.min() < -1 or profile.distinct > 0.9 * profile.filled:
        return False
    if np.median(profile.rows) < 3:  # Too many values to repeat. A measure's thin out towards its tails.
        return max(correlation(sizes[1:], sizes[:-1]), correlation(gaps[1:], gaps[:-1])) < 0.4
    # Common values with wide and uneven gaps between them are codes, even if the commonest were given out first.
    is_sparse = np.ptp(numbers) > 10 * profile.distinct and numbers.min() > 1000
    is_scattered = is_sparse and np.gcd.reduce(numbers.astype(int)) == 1
    return bool(is_scattered or correlation(sizes[1:], sizes[:-1]) < 0.3)


def correlation(a: Array, b: Array) -> float:
    """0 where either is constant."""
    a, b = a - a.mean(), b - b.mean()
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale > 1e-12 else 0.0


def _is_serial(column: Coded) -> bool:
    """Whether distinct integers count up through the file, or nearly fill their range."""
    numbers = floats(column.decode())
    return bool((np.diff(numbers) > 0).mean() > 0.99 or np.ptp(numbers) < 2 * len(numbers))


def missing_marker(profile: Profile) -> int | None:
    """A value such as -1 or -999, where it is the only negative one among several numbers."""
    if not is_number(profile.values.type) or profile.distinct < 5:
        return None
    negative = profile.numbers[profile.numbers < 0]
    return int(negative[0]) if len(negative) == 1 and negative[0] in MARKERS else None


def type_in_disguise(profile: Profile) -> str | None:
    """The SQL type of text that holds numbers or dates, but for a few words such as `?` or `unknown`."""
    if not profile.is_text or profile.distinct < FEWEST_CODES:
        return None
    others = {
        type_: profile.distinct - pc.match_substring_regex(profile.values, pattern).true_count
        for type_, pattern in {"double": _NUMERAL, "timestamp": _ISO_DATE}.items()
    }
    fits_a_double = pc.max(pc.utf8_length(profile.values)).as_py() <= 15
    is_exact = fits_a_double or pc.match_substring(profile.values, ".").true_count
    if others["timestamp"] <= MOST_STRAY_WORDS:
        return "timestamp"
    return "double" if others["double"] <= MOST_STRAY_WORDS and is_exact else None


def mean_ranks(column: Coded) -> Floats:
    """Each row's place in order of value, which tied rows share."""
    rows = sums.count(ranks := column.ranks(), len(column.vocabulary))
    return (np.cumsum(rows) - rows / 2)[ranks]


def restates(column: Coded, time_ranks: Floats) -> bool:
    """Whether a column runs with the time, or else whether each of its values belongs to one short stretch of it."""
    known = present(column.decode())
    if known.mean() < 0.9:
        return False
    if not pa.types.is_string(column.vocabulary.values.type):
        return abs(correlation(mean_ranks(column)[known], time_ranks[known])) > 0.97
    n, total = sums.count_and_sum(time_ranks, column.codes, len(column.vocabulary))
    return (n > 0).sum() < len(column) / 10 and correlation((total / n.clip(1))[column.codes], time_ranks) > 0.97


def alike_texts(columns: Iterable[tuple[str, Coded]]) -> list[tuple[str, str]]:
    """The pairs of free-text columns that are written in much the same words, the most alike first."""
    words = {}
    for name, column in columns:
        texts = pc.utf8_lower(column[:5000].decode().drop_null())
        profile = Profile.of(code(pc.list_flatten(pc.utf8_split_whitespace(texts))))
        words[name] = dict(zip(profile.values.to_pylist(), profile.rows / profile.filled, strict=True))
    shared = {
        (a, b): sum(min(share, words[b].get(word, 0)) for word, share in words[a].items())
        for a, b in combinations(words, 2)
    }
    return sorted((pair for pair in shared if shared[pair] > 0.3), key=lambda pair: -shared[pair])
