"""Masked copies of exceptions, for code that formats an exception in its own way."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django_jobgroups.masking.secrets import MASK, Secrets


def masked_error(error: BaseException, secrets: Secrets) -> BaseException:
    """The error itself if it shows no secret, nor do its notes, causes and members. Else a copy."""
    try:
        copier = _Copier(secrets)
        copy = copier.copy_chain(error)
    except Exception:
        return _new_copy(error, MASK, [])
    return copy if copier.has_masked else error


def original_of(error: BaseException) -> BaseException:
    return error._original if isinstance(error, _Copy) else error


class _Copy(Exception):
    """A masked exception. It is not of the original's class, whose ``__str__`` could leak."""

    _original: BaseException


class _Copier:
    def __init__(self, secrets: Secrets) -> None:
        self.has_masked = False
        self._secrets = secrets
        self._copies: dict[int, _Copy] = {}
        self._unlinked: list[_Copy] = []

    def copy_chain(self, error: BaseException) -> _Copy:
        first = self._copy(error)
        while self._unlinked:  # A chain may be longer than the recursion limit.
            copy = self._unlinked.pop()
            error = copy._original
            if error.__cause__ is not None:
                copy.__cause__ = self._copy(error.__cause__)
            elif error.__context__ is not None and not error.__suppress_context__:
                copy.__context__ = self._copy(error.__context__)
        return first

    def _copy(self, error: BaseException) -> _Copy:
        if id(error) not in self._copies:
            members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            self._mask(repr, error)  # Some formatters show this, and it may say more than str().
            copy = _new_copy(error, self._mask(str, error), [self._copy(m) for m in members])
            notes = getattr(error, "__notes__", None) or []
            notes = list(notes) if isinstance(notes, list | tuple) else [notes]
            if isinstance(error, SyntaxError) and error.text:
                notes.append(error.text)
            for note in notes:
                copy.add_note(self._mask(str, note))
            self._copies[id(error)] = copy
            self._unlinked.append(copy)
        return self._copies[id(error)]

    def _mask(self, show: Callable[[object], str], value: object) -> str:
        try:
            text = show(value)
        except Exception:
            return f"<{show.__name__}() failed>"
        masked = self._secrets.mask(text)
        self.has_masked |= masked != text
        return masked


def _new_copy(error: BaseException, message: str, members: list[_Copy]) -> _Copy:
    kind = type(error)
    copy_class = _class_named(kind.__module__, kind.__qualname__, bool(members))
    copy: _Copy = copy_class(message, members) if members else copy_class(message)
    copy._original = error
    return copy.with_traceback(error.__traceback__)


@lru_cache(maxsize=256)
def _class_named(module: str, qualname: str, is_group: bool) -> Any:
    namespace = {
        "__module__": module,
        "__qualname__": qualname,
        "__str__": lambda self: self.args[0],  # A group would count its members a second time.
        "__slots__": ("_original",),  # Out of sight of formatters that list attributes.
    }
    bases = (ExceptionGroup, _Copy) if is_group else (_Copy,)
    return type(qualname.rpartition(".")[2], bases, namespace)
