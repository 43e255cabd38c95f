"""Parse a table of numbers from text, as people and instruments save it."""

import collections
import csv
import io
import itertools
import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..core.checks import ChaosError

if TYPE_CHECKING:
    import pandas as pd

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!")
_MISSING = ["", "nan", "na", "n/a", "null", "none", "-nan", *map(str.lower, _SPREADSHEET_ERRORS)]
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d[T ]?)?(\d\d?:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d:?\d\d)?")
_BLANK = ' \t,;"\xa0'
# How many rows are read to guess the layout. Each candidate layout parses them all in Python, which
# would be slow for a whole file.
_SAMPLED_ROWS = 300


class Layout(NamedTuple):
    """How the rows of a table are written.

    Attributes:
        separator: The character between fields, or `None` for runs of white space.
        decimal: The decimal mark.
        words: The numbers of the columns that hold notes or labels.
    """

    separator: str | None
    decimal: str
    words: tuple[int, ...] = ()

    def split(self, line: str) -> list[str]:
        if '"' in line and self.separator:
            return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        return line.split(self.separator)

    def fields(self, line: str) -> list[str]:
        return [field.strip().strip('"').strip() for field in self.split(line)]

    def is_number(self, field: str) -> bool:
        point = re.escape(self.decimal)
        return bool(re.fullmatch(rf"[+-]?(\d+({point}\d*)?|{point}\d+)(e[+-]?\d+)?", field, re.I))

    def is_data(self, line: str) -> bool:
        fields = [field for i, field in enumerate(self.fields(line)) if i not in self.words]
        present = (field for field in fields if field.lower() not in _MISSING)
        return bool(fields) and all(self.is_number(x) or _TIMESTAMP.fullmatch(x) for x in present)

    def with_words(self, rows: list[str]) -> "Layout":
        """Mark as `words` each column in which no field of these rows begins like a number."""
        columns = itertools.zip_longest(*map(self.fields, rows), fillvalue="")
        numeric = [any(re.match(r"[(+-]?[.,]?\d", field) for field in each) for each in columns]
        words = tuple(i for i, flag in enumerate(numeric) if not flag)
        return self._replace(words=words if self.separator else ())


class Sheet(NamedTuple):
    """A parsed table.

    Attributes:
        values: The numbers, with NaN where one is missing, and timestamps as seconds.
        names: Each column's name in the header, if it has one.
        lines: Each row's line number in the file, for error messages.
        stamped: Whether each column held dates or times of day.
    """

    values: Float[np.ndarray, "rows columns"]
    names: list[str | None]
    lines: Int[np.ndarray, " rows"]
    stamped: list[bool]


def parse(text: str, decimal: str | None) -> Sheet:
    """The numbers below any title and header, without comments and empty rows."""
    import pandas as pd

    everything = text.replace("\N{MINUS SIGN}", "-").splitlines()
    numbers = [
        i
        for i, line in enumerate(everything)
        if line.strip(_BLANK)[:1] not in "#%" or line.startswith(_SPREADSHEET_ERRORS)
    ]
    rows = [
        re.sub(r"\s#\s.*", "", everything[i]) if "#" in everything[i] else everything[i]
        for i in numbers
    ]
    layout, width = _layout(rows[-_SAMPLED_ROWS:], decimal)
    first = next(
        i for i, row in enumerate(rows) if layout.is_data(row) and len(layout.fields(row)) == width
    )
    first += _is_numbered_header(layout, rows[first : first + 9])
    above = [line.lstrip("#% ") for line in everything[: numbers[first]] if line.strip(_BLANK)]
    _require_only_titles(layout, rows[:first], numbers, width)
    names = _names(layout, above, width)
    if decimal is None and layout.separator == "," and width == 2 and not any(names):
        layout, width, names = _one_or_two(rows[first:], above, numbers[first] + 1)

    rows, lines = rows[first:], np.array(numbers[first:]) + 1
    counts = np.array([len(layout.split(row)) for row in rows])
    if np.any(counts != width):
        bad = np.argmax(counts != width)
        raise ChaosError(
            f"Line {lines[bad]} has {counts[bad]} fields where the others have {width}: "
            f"{rows[bad]!r:.60}."
        )
    source = "\n".join(rows)

    def read(**options: object) -> "pd.DataFrame":
        return pd.read_csv(
            io.StringIO(source), sep=layout.separator or r"\s+", header=None, low_memory=False,
            skipinitialspace=True, skip_blank_lines=False, keep_default_na=False, **options,
        )  # fmt: skip

    frame = read(decimal=layout.decimal, na_values=_MISSING)

    def column(number: int) -> tuple[np.ndarray, bool]:
        if frame[number].dtype.kind in "if" and not np.isinf(frame[number]).any():
            return frame[number].to_numpy(float), False
        fields = read(dtype=str, usecols=[number])[number].str.strip()
        if number in layout.words and not fields.str.match(r"[+-]?[.,]?\d").any():
            return np.full(len(fields), np.nan), False
        return _numbers(fields, layout, lines)

    columns = [column(number) for number in frame]
    return Sheet(np.column_stack([c for c, _ in columns]), names, lines, [s for _, s in columns])


def _layout(rows: list[str], decimal: str | None) -> tuple[Layout, int]:
    """The layout under which the most rows are numbers, and their usual count of fields."""
    layouts = [
        Layout(separator, point).with_words(rows)
        for separator in (None, "\t", ";", "|", ",")
        for point in ([decimal] if decimal else ".,")
        if point != separator
    ]

    def score(layout: Layout) -> tuple[int, int, bool]:
        widths = collections.Counter(len(layout.fields(r)) for r in rows if layout.is_data(r))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count, width - len(layout.words), layout.separator == "\t"

    best = max(layouts, key=score)
    count, numeric, _ = score(best)
    if count < len(rows) / 2 or not count:
        others = [row for row in rows if not best.is_data(row)]
        example = f" One line is {others[-1]!r:.60}." if others else ""
        raise ChaosError(
            "The file is no table of numbers in UTF-8, separated by commas, semicolons, tabs or "
            f"spaces.{example}"
        )
    return best, numeric + len(best.words)


def _one_or_two(
    rows: list[str], above: list[str], line: int
) -> tuple[Layout, int, list[str | None]]:
    """Decide whether rows such as `3,25` hold two whole numbers, or one with a decimal comma."""
    if not all(
        re.fullmatch(r"\s*[+-]?\d+,\d+(e[+-]?\d+)?\s*", row, re.I) for row in rows[:_SAMPLED_ROWS]
    ):
        return Layout(",", "."), 2, [None, None]
    # A whole number is not written with a leading zero, so `3,05` must be a decimal.
    if any(re.search(r",0\d", row) for row in rows[:_SAMPLED_ROWS]):
        return Layout(";", ","), 1, _names(Layout(";", ","), above, 1)
    raise ChaosError(
        f"Line {line}, {rows[0].strip()!r}, could be two whole numbers or one with a decimal "
        'comma. Say which, with `decimal="."` or `decimal=","`.'
    )


def _is_numbered_header(layout: Layout, rows: list[str]) -> bool:
    """Whether the first row is `0,1,2`, as pandas heads columns that have no names."""
    fields = [field for field in layout.fields(rows[0]) if field]
    counting = fields == [str(i) for i in range(len(fields))] and len(layout.fields(rows[0])) > 1
    return counting and len(rows) > 1 and all(layout.decimal in row for row in rows[1:])


def _require_only_titles(
    layout: Layout, skipped: list[str], numbers: list[int], width: int
) -> None:
    """Raise if a line above the data is itself a damaged row of it."""
    for row, number in zip(skipped[-1:], numbers[len(skipped) - 1 :], strict=False):
        fields = layout.fields(row)
        numeric = sum(map(layout.is_number, fields))
        if 2 * numeric >= width and any(
            layout.is_number(x) and layout.decimal in x for x in fields
        ):
            raise ChaosError(
                f"Line {number + 1} is neither a header nor {width} numbers: {row!r:.60}."
            )


def _names(layout: Layout, above: list[str], width: int) -> list[str | None]:
    """The columns' names, from the nearest line above the data with a field for each column.

    A row of units is skipped.
    """
    for line in reversed(above):
        fields = layout.fields(line)
        if layout.separator is None and len(fields) != width:
            fields = (
                [line.strip().strip('"')] if width == 1 else re.split(r"\s+(?![\[(])", line.strip())
            )
        units = all(re.fullmatch(r"[\[(].*[\])]|[mµunk]?[sVA]|-?", field) for field in fields)
        if len(fields) == width and not (units and len(above) > 1):
            return list(fields)
    return [None] * width


def _numbers(column: "pd.Series", layout: Layout, lines: np.ndarray) -> tuple[np.ndarray, bool]:
    """A column of text as floats, and whether it held dates or times."""
    import pandas as pd

    column = column.mask(column.str.lower().isin(_MISSING), "nan")
    present = column[column != "nan"]
    stamped = (
        len(present) > 0
        and not layout.is_number(present.iloc[0])
        and bool(_TIMESTAMP.fullmatch(present.iloc[0]))
    )
    if stamped:
        dated = column if "-" in present.iloc[0][:5] else "1970-01-01 " + column
        times = pd.to_datetime(dated, format="ISO8601", errors="coerce", utc=True)
        values = (times - times.min()).dt.total_seconds().to_numpy()
    else:
        other = "," if layout.decimal == "." else "."
        plain = column.str.replace(other, "?").str.replace(layout.decimal, ".")
        # Converted a second time, since only Python's own conversion rounds exactly.
        values = (
            plain.where(pd.to_numeric(plain, errors="coerce").notna(), "nan")
            .to_numpy(object)
            .astype(float)
        )
    bad = ~np.isfinite(values) & (column != "nan").to_numpy()
    if bad.any():
        row = np.argmax(bad)
        raise ChaosError(
            f"Line {lines[row]} has {column.iloc[row]!r:.40} where a finite number belongs."
        )
    return values, stamped
