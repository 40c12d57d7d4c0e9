"""Delimited files to typed parquet: find each file's layout, convert it, and agree on each column's type."""

from keyfold.io.csv.agreement import decide_type, stray_value, why_text
from keyfold.io.csv.columns import ColumnProfile
from keyfold.io.csv.conversion import Profile, Reading, convert, convert_fields
from keyfold.io.csv.layout import CsvFile, find_layout

__all__ = [
    "ColumnProfile",
    "CsvFile",
    "Profile",
    "Reading",
    "convert",
    "convert_fields",
    "decide_type",
    "find_layout",
    "stray_value",
    "why_text",
]
