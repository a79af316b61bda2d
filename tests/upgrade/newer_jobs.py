"""The jobs in the snapshots that release 0.1.0 could not have."""

import pydantic

from django_jobgroups import Job
from tests.upgrade.jobs import record


class Address(pydantic.BaseModel):
    street: str = pydantic.Field(alias="Street")
    floor: int = 0


class Wrapping(Job):
    address: Address
    then: Job

    def perform(self):
        assert self.address.model_fields_set == {"street"}
        record(f"{self.address.street}, then {self.then.label}")
