"""What a failed job's customer may be told."""

from traceback import walk_tb

from django.core.exceptions import ValidationError

from django_jobgroups.exceptions import PermanentError
from django_jobgroups.job.context import current_secrets
from django_jobgroups.job.options import Options
from django_jobgroups.utils.validation import storable

MAX_LENGTH = 1000


def for_customers(error: BaseException, options: Options) -> str | None:
    """The masked message of an error that the job's code has raised on purpose."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    is_the_librarys = not modules or modules[-1].partition(".")[0] == "django_jobgroups"
    if is_the_librarys or not isinstance(error, (PermanentError, *options.discard_on)):
        return None
    try:
        # Django's ValidationError would show as a list.
        text = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
    except Exception:  # That is the project's code.
        return None
    return storable(current_secrets().mask(text, MAX_LENGTH)) or None
