"""Collecting a class's decorated hooks along its MRO."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from django_jobgroups.hooks import Hook, kinds_of


@dataclass(frozen=True, slots=True)
class Chains:
    """A class's decorated hooks, each kind in running order."""

    before_job_enqueue: tuple[Hook, ...]
    around_job_attempt: tuple[Hook, ...]
    before_job_attempt: tuple[Hook, ...]
    after_job_success: tuple[Hook, ...]
    after_job_attempt_error: tuple[Hook, ...]
    after_job_failure: tuple[Hook, ...]
    after_job_attempt: tuple[Hook, ...]

    def __iter__(self) -> Iterator[Hook]:
        for field in fields(self):
            yield from getattr(self, field.name)


CALLBACK_BESIDE = {
    "before_job_enqueue": "on_enqueue",
    "before_job_attempt": "on_before",
    "after_job_success": "on_success",
    "after_job_attempt_error": "on_error",
    "after_job_failure": "on_failure",
}


def collect_hooks(job_class: type) -> Chains:
    named: list[tuple[str, Hook]] = []
    for base in reversed(job_class.__mro__):
        for name, attribute in vars(base).items():
            if attribute is None:
                named = [(other, hook) for other, hook in named if other != name]
            elif kinds_of(attribute):
                named.append((name, attribute))
            elif kinds_of(getattr(attribute, "__func__", None)):
                raise TypeError(f"The hook {name} must be a plain method.")

    distinct = dict.fromkeys(hook for _, hook in named)
    chains = {}
    for kind in (field.name for field in fields(Chains)):
        # A decorated callback already runs as the callback.
        callback = getattr(job_class, CALLBACK_BESIDE.get(kind, ""), None)
        chains[kind] = tuple(
            hook for hook in distinct if kind in kinds_of(hook) and hook is not callback
        )
    chains["after_job_attempt"] = chains["after_job_attempt"][::-1]
    return Chains(**chains)
