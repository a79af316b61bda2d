"""A made-up furniture catalog: each product links to the others of its collection."""

from itertools import product

from example_project.catalog.reader import Row

BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel")
COLOURS = ("Black", "Blue", "Green", "Grey", "White")
PIECES = ("chair", "desk", "lamp", "shelf")
SERIES = range(1, 101)


def sample_catalog() -> list[Row]:
    rows = []
    for number, (brand, colour, series) in enumerate(product(BRANDS, COLOURS, SERIES), start=1):
        skus = {piece: f"{piece.upper()}-{number:04}" for piece in PIECES}
        rows += [
            Row(
                sku=sku,
                name=f"{colour} {piece}, series {series}",
                brand=brand,
                related_skus=[other for other in skus.values() if other != sku],
            )
            for piece, sku in skus.items()
        ]
    return rows
