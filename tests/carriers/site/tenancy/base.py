"""What the kinds of tenancy have in common."""

from tenancy import products


def set_up(names):
    """Prepare the migrated database, which has no customers yet."""
    from customers.models import Customer

    for name in names:
        Customer.objects.create(name=name)


def columns_of(name):
    return {"tenant": name}


def own_rows():
    """A queryset that is built here, and names the tenants whose rows it reaches."""
    return products().filter(name="own").values_list("tenant", flat=True)


def signs():
    """Other places that show the tenant's name to sync code."""
    return []


def signs_on_loop():
    return []
