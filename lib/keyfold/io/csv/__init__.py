"""Local delimited files to typed parquet: survey every file, decide each column's type, convert."""

from keyfold.io.csv.columns import ColumnSurvey, decide_type, stray_value, why_text
from keyfold.io.csv.layout import CsvFile, find_layout
from keyfold.io.csv.passes import Survey, convert, survey
from keyfold.io.csv.text import is_packed

__all__ = [
    "ColumnSurvey",
    "CsvFile",
    "Survey",
    "convert",
    "decide_type",
    "find_layout",
    "is_packed",
    "stray_value",
    "survey",
    "why_text",
]
