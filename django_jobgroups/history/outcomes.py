"""The ways in which an attempt can end.

The history, the metrics, Prometheus, the admin and the command all take theirs from here.
"""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class AttemptOutcome(TextChoices):
    SUCCEEDED = "succeeded", _("succeeded")
    ERRORED = "errored", _("errored")
    FAILED = "failed", _("failed")
    SNOOZED = "snoozed", _("snoozed")
    INTERRUPTED = "interrupted", _("interrupted")
    CANCELLED = "cancelled", _("cancelled")
    EXPIRED = "expired", _("expired")


# After these, the job's row is gone.
FINAL = (AttemptOutcome.SUCCEEDED, AttemptOutcome.CANCELLED, AttemptOutcome.EXPIRED)
# These count towards the error rate.
ERRORS = (AttemptOutcome.ERRORED, AttemptOutcome.FAILED)
# The overview has a bar for each of the first, and a column for each of the second.
CHARTED = (AttemptOutcome.SUCCEEDED, *ERRORS)
TABULATED = (*CHARTED, AttemptOutcome.INTERRUPTED, AttemptOutcome.EXPIRED)
