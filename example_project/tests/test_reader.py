import re

import pytest
from django.core.management import CommandError, call_command

from example_project.catalog.reader import CatalogError, read_catalog
from example_project.tenants.models import Organization
from example_project.tests.catalogs import DESK, LAMP

HEADER = "sku,name,brand,related_skus\n"
BODY = 'DESK,Desk,Elm,LAMP\nLAMP,"Lamp, green",,\n'

GOOD_FILES = {
    "clean": HEADER + BODY,
    "from Windows": "\ufeff" + (HEADER + BODY).replace("\n", "\r\n"),
    "semicolons": "sku;name;brand;related_skus\nDESK;Desk;Elm;LAMP\nLAMP;Lamp, green;;",
    "tabs": "sku\tname\tbrand\trelated_skus\nDESK\tDesk\tElm\tLAMP\nLAMP\tLamp, green\t\t",
    "typed header": '"SKU", Name ,Brand,Related SKUs\n' + BODY,
    "title and empty rows": 'Our 24" range\n\n' + HEADER + "\n,,,\n" + BODY + "\n",
    "other columns": 'name,"price, net",related_skus,brand,sku\n'
    'Desk,9,LAMP LAMP,Elm,DESK\n"Lamp, green",2,,,LAMP',
}

BAD_FILES = {
    "The file is empty": "",
    "no products": HEADER,
    "Missing column: brand.": "sku,name,related_skus\nA,Desk,\n",
    "more than one name column": "sku,name,brand,related_skus,Name\n",
    "Line 4: expected 4 cells, as in the header, but found 5": HEADER + BODY + "A,Bed, red,Elm,",
    "Line 4: expected 4 cells, as in the header, but found 2": HEADER + BODY + "A,Be",
    "Line 2: unexpected end of data": HEADER + 'A,"Bed,Elm,\nB,Sofa,Elm,\n',
    "Line 4: name: This field cannot be blank": HEADER + 'A,"Two\nlines",,\nB,,,',
    "Line 2: sku: Ensure this value has at most 64": HEADER + "A" * 65 + ",Bed,,",
    "Line 2: it holds a NUL": HEADER + "A,B\0d,,",
    "Line 2: the SKU 'A 1' holds a space": HEADER + "A 1,Bed,,",
    "Line 4: the header is repeated": HEADER + BODY + HEADER,
    "Line 2: it has more than 500": HEADER + "A,Bed,," + " ".join(map(str, range(501))),
    "Line 4: the SKU 'DESK' is already on line 2": HEADER + BODY + BODY,
    r"Line 2: the related SKU '\x1b[2J' is not in the file": HEADER + "A,Bed,,\x1b[2J",
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "catalog.csv"


@pytest.mark.parametrize("form", GOOD_FILES)
def test_a_file_is_read_however_it_was_saved(file, form):
    file.write_bytes(GOOD_FILES[form].encode())

    assert read_catalog(file) == [DESK, LAMP]


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(file, message):
    file.write_bytes(BAD_FILES[message].encode())

    with pytest.raises(CatalogError, match=re.escape(message)):
        read_catalog(file)


def test_another_encoding_is_refused(file):
    file.write_text(HEADER + "A,Café table,,", encoding="cp1252")

    with pytest.raises(CatalogError, match="not UTF-8"):
        read_catalog(file)


def test_a_missing_file_is_named(file):
    with pytest.raises(CatalogError, match=r"catalog\.csv.*No such file"):
        read_catalog(file)


def test_a_bad_last_row_writes_nothing(db, file):
    file.write_text(HEADER + BODY + "BED,,,")

    with pytest.raises(CommandError, match="Line 4"):
        call_command("import_catalog", "Acme", file)

    assert not Organization.objects.exists()
