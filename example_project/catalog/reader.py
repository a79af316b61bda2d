"""Read and check a whole catalog file, so that a bad one is refused before anything is written."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from django.core.exceptions import ValidationError

from example_project.catalog.models import Product

COLUMNS = ("sku", "name", "brand", "related_skus")
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_RELATED_SKUS = 500  # keeps a chunk of rows under the size limit of a job


class CatalogError(Exception):
    """The file cannot be imported. The message says where and why."""


@dataclass(frozen=True)
class Row:
    sku: str
    name: str
    brand: str
    related_skus: list[str]


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]

    @property
    def missing(self) -> list[str]:
        return [column for column in COLUMNS if column not in self.names]


def read_catalog(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CatalogError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise CatalogError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from error
    return parse_catalog(text)


def parse_catalog(text: str) -> list[Row]:
    header = _find_header(text)
    rows = {line: _parse_row(line, cells, header) for line, cells in _records(text, header)}
    if not rows:
        raise CatalogError("The file has a header but no products.")
    _check_references(rows)
    return list(rows.values())


def _find_header(text: str) -> Header:
    """The header may stand under a title, and shows which separator the file uses."""
    candidates = (
        Header(line, separator, _column_names(content, separator))
        for line, content in enumerate(islice(io.StringIO(text), HEADER_WITHIN_LINES), start=1)
        for separator in SEPARATORS
    )
    header = min(candidates, key=lambda candidate: len(candidate.missing), default=None)
    if header is None:
        raise CatalogError("The file is empty.")
    if header.missing:
        raise CatalogError(
            f"Missing column: {', '.join(header.missing)}. "
            f"The header must name {', '.join(COLUMNS)}."
        )
    for column in COLUMNS:
        if header.names.count(column) > 1:
            raise CatalogError(f"Line {header.line}: there is more than one {column} column.")
    return header


def _column_names(content: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def _records(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each record under the header that is not empty, with the line on which it starts."""
    body = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise CatalogError(f"Line {line}: {error}. Check its quotation marks.") from error


def _parse_row(line: int, cells: list[str], header: Header) -> Row:
    if len(cells) != len(header.names):
        raise CatalogError(
            f"Line {line}: expected {len(header.names)} cells, as in the header, "
            f"but found {len(cells)}."
        )
    values = dict(zip(header.names, cells, strict=True))
    row = Row(
        sku=values["sku"],
        name=values["name"],
        brand=values["brand"],
        related_skus=list(dict.fromkeys(values["related_skus"].split())),
    )
    if problem := _problem_with(row):
        raise CatalogError(f"Line {line}: {problem}")
    return row


def _problem_with(row: Row) -> str | None:
    try:
        Product(sku=row.sku, name=row.name, brand=row.brand).clean_fields(exclude=["organization"])
    except ValidationError as error:
        return " ".join(f"{column}: {texts[0]}" for column, texts in error.message_dict.items())
    if "\0" in row.sku + row.name + row.brand:
        return "it holds a NUL character."
    if len(row.sku.split()) > 1:
        return f"the SKU {row.sku!r} holds a space."
    if (row.sku.lower(), row.name.lower()) == ("sku", "name"):
        return "the header is repeated."
    if len(row.related_skus) > MAX_RELATED_SKUS:
        return f"it has more than {MAX_RELATED_SKUS} related SKUs."
    return None


def _check_references(rows: dict[int, Row]) -> None:
    lines: dict[str, int] = {}
    for line, row in rows.items():
        if (first := lines.setdefault(row.sku, line)) != line:
            raise CatalogError(f"Line {line}: the SKU {row.sku!r} is already on line {first}.")
    for line, row in rows.items():
        for sku in row.related_skus:
            if sku not in lines:
                raise CatalogError(f"Line {line}: the related SKU {sku!r} is not in the file.")
