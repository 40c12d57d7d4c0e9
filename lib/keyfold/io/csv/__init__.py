"""One local delimited file to typed parquet: survey every file, decide each column's type, convert."""

from keyfold.io.csv.columns import ColumnSurvey, decide_type, why_text
from keyfold.io.csv.passes import Survey, convert, survey

__all__ = ["ColumnSurvey", "Survey", "convert", "decide_type", "survey", "why_text"]
