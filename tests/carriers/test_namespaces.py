from uuid import uuid4

import pytest

from django_jobgroups import Job, Limit
from tests.carriers.samples import acting_for
from tests.testapp.models import Account

pytestmark = pytest.mark.django_db


class Owned(Job):
    owner: int | str | None = None

    def key_namespace(self):
        return self.owner

    def limited_by(self):
        return Limit("api")

    def perform(self):
        pass


@pytest.mark.parametrize(
    ("value", "owner", "prefix"),
    [
        (None, None, ""),
        ("acme", None, "acme/"),
        (0, None, "0/"),
        ("a/b%", None, "a%2Fb%25/"),
        ({"b": 1, "a": 2}, None, '{"a": 2, "b": 1}/'),
        (None, 7, "7/"),
        (7, 7, "7/"),
        ("acme", "x/y", "acme/x%2Fy/"),
    ],
)
def test_keys_have_the_tenants_namespace(carry, value, owner, prefix):
    carry("tenant")
    with acting_for(value):
        record = Owned(owner=owner).enqueue(unique_key="report")
    assert (record.unique_key, record.limit_key) == (f"{prefix}report", f"{prefix}api")


def test_a_namespace_is_text_a_number_or_a_uuid(monkeypatch):
    monkeypatch.setattr(Owned, "key_namespace", lambda self: namespace)
    namespace = uuid4()
    assert Owned().enqueue().limit_key == f"{namespace}/api"
    namespace = Account.objects.create()
    with pytest.raises(TypeError, match=r"key_namespace\(\) must give"):
        Owned().enqueue()
