"""Excel workbooks."""

import logging
from typing import Any

import fastexcel
import polars as pl

from hpsearch.base.errors import InputError, did_you_mean, printable, quoted
from hpsearch.tabular.data.readers.layout import HEAD_ROWS, assemble, count_names, find_layout
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart, check_width

# It warns of every empty column.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


def read_workbook(name: str, content: bytes, request: ReadRequest) -> TablePart:
    try:
        book = fastexcel.read_excel(content)
        sheet, texts = _choose_sheet(name, book, request)
        check_width(name, texts.width)
        head = _head(texts, HEAD_ROWS + int(request.options.header or 0))
        layout = find_layout(name, head, request)
        columns = texts.slice(layout.start).get_columns()
        if layout.start < texts.height:
            columns = _with_exact_numbers(book, sheet, layout.start, columns)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError) as error:
        problem = printable(str(error).splitlines()[0], 200)
        raise InputError(
            f"{name}: cannot be read as a workbook: {problem}. Unpack a zip archive first."
        ) from None
    part = assemble(name, layout, columns, range(layout.start + 1, texts.height + 1), request, blanks=False)
    if len(book.sheet_names) > 1 and request.options.sheet is None:
        return part.noting(f"read the sheet {quoted(sheet)}. For another one, set data.sheet.")
    return part


def _choose_sheet(name: str, book: fastexcel.ExcelReader, request: ReadRequest) -> tuple[str, pl.DataFrame]:
    """The sheet that was asked for, or the first with the expected columns, or the largest."""
    sheets = book.sheet_names
    if (wanted := request.options.sheet) is not None:
        sheets = [sheet for sheet in sheets if sheet.casefold() == wanted.casefold()]
        if not sheets:
            hint = did_you_mean(wanted, map(printable, book.sheet_names), otherwise="Its sheets are")
            raise InputError(f"{name}: has no sheet {quoted(wanted)}. {hint}")
    loaded = {}
    for sheet in sorted(sheets, key=lambda sheet: sheet != request.usual.sheet):
        texts = loaded[sheet] = _load(book, sheet, skip_rows=0, dtypes="string")
        if any(count_names(row, request) == len(request.keys) > 0 for row in _head(texts, 50)):
            return sheet, texts
    if not loaded:
        raise InputError(f"{name}: has no sheets.")
    return max(loaded.items(), key=lambda item: item[1].height * item[1].width)


def _with_exact_numbers(
    book: fastexcel.ExcelReader, sheet: str, start: int, columns: list[pl.Series]
) -> list[pl.Series]:
    """As text, a number has only nine decimals, and could be taken for one with a thousands mark."""
    typed = _load(book, sheet, skip_rows=start, schema_sample_rows=None).get_columns()
    floats: list[pl.Series] = []
    exact = []
    for at, (text, own) in enumerate(zip(columns, typed, strict=True)):
        if own.dtype.is_numeric() and not text.is_in(["true", "false"]).any():
            exact.append(own)
            continue
        rounded = text.cast(pl.Float64, strict=False)
        if rounded.null_count() < len(rounded):
            floats = floats or _load(book, sheet, skip_rows=start, dtypes="float").get_columns()
            was_rounded = ((floats[at] - rounded).abs().is_between(0, 1e-9, closed="right")).fill_null(False)
            text = floats[at].cast(pl.String).zip_with(was_rounded, text)
        exact.append(text)
    return exact


def _load(book: fastexcel.ExcelReader, sheet: str, **options: Any) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(sheet, header_row=None, **options))


def _head(texts: pl.DataFrame, count: int) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in texts.head(count).rows()]
