"""A workbook's sheets, as rows of cells. The parsing itself is calamine's."""

import zipfile
from datetime import datetime
from typing import IO, NamedTuple

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import File

MAX_WORKBOOK_BYTES = 2 << 30


class Worksheet(NamedTuple):
    name: str
    rows: list[list]
    hidden: bool


def worksheets(file: File) -> list[Worksheet]:
    """The sheets that hold anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    found = []
    with file.open() as stream:
        _check_package(file, stream)
        try:
            workbook = CalamineWorkbook.from_filelike(stream)
            for about in workbook.sheets_metadata:
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=file.suffix != ".ods")
                if rows := sheet.to_python(skip_empty_area=False, preserve_errors=True):
                    _fill_merged(rows, sheet.merged_cell_ranges if file.suffix != ".ods" else [])
                    found.append(Worksheet(about.name, rows, about.visible != SheetVisibleEnum.Visible))
        except CalamineError as error:
            raise UserError(
                f"{file.name} is not a readable workbook ({error}). It may be damaged or protected by a password: "
                "copy it again, or save it without one."
            ) from None
    return found


def as_text(cell: object) -> str:
    """A cell as a CSV file would have it. An error cell has its text, such as #DIV/0!, as its `value`."""
    if isinstance(cell, datetime):
        # The `value` of pandas' own is in nanoseconds.
        return str(cell)
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else getattr(cell, "value", cell))


def _fill_merged(rows: list[list], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A merged cell's value holds for all its rows. It is not spread across columns, which are other things."""
    for (top, left), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]


def _check_package(file: File, stream: IO[bytes]) -> None:
    if zipfile.is_zipfile(stream):
        package = zipfile.ZipFile(stream)
        if sum(member.file_size for member in package.infolist()) > MAX_WORKBOOK_BYTES:
            raise UserError(f"{file.name} unpacks to over {MAX_WORKBOOK_BYTES >> 30} GB. Save it as CSV.")
        if "content.xml" in package.namelist() and _spans_rows(package.read("content.xml")):
            raise UserError(f"{file.name} has cells merged over rows, which are lost in ODS. Save it as XLSX.")
        if _is_uncalculated(package):
            raise UserError(
                f"{file.name} has formulas that were never calculated. Open it in a spreadsheet and save it."
            )
    stream.seek(0)


def _is_uncalculated(package: zipfile.ZipFile) -> bool:
    """Libraries write a formula with a blank or 0 as its result, and ask whoever opens it to calculate."""
    names = package.namelist()
    if "xl/workbook.xml" not in names or b'fullCalcOnLoad="1"' not in package.read("xl/workbook.xml"):
        return False
    return any(b"</f>" in package.read(name) for name in names if name.startswith("xl/worksheets/"))


def _spans_rows(content: bytes) -> bool:
    return content.count(b'number-rows-spanned="') > content.count(b'number-rows-spanned="1"')
