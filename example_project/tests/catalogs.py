from example_project.catalog.models import Product
from example_project.catalog.reader import Row
from example_project.tenants.context import tenant

DESK = Row(sku="DESK", name="Desk", brand="Elm", related_skus=["LAMP"])
LAMP = Row(sku="LAMP", name="Lamp, green", brand="", related_skus=[])


def stored_catalog(organization):
    """What the database holds for an organization, in the shape of a file's rows."""
    with tenant(organization):
        return [
            Row(
                each.sku,
                each.name,
                each.brand,
                sorted(link.target.sku for link in each.links.all()),
            )
            for each in Product.objects.order_by("sku").prefetch_related("links__target")
        ]
