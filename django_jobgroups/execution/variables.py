"""Keeping two contexts alike, where one attempt's steps run in both."""

from contextvars import Context, ContextVar, Token, copy_context
from typing import Any

from django_jobgroups import compat


class Mirror:
    """Makes one context follow another. Always call it within the one that follows.

    Each side keeps its context for the whole attempt, so a hook can reset what another has set.
    """

    def __init__(self) -> None:
        self._added: dict[ContextVar[Any], Token[Any]] = {}

    def follow(self, source: Context) -> None:
        for variable in set(self._added).difference(source):
            variable.reset(self._added.pop(variable))
        for variable in set(source).difference(copy_context()):
            self._added[variable] = variable.set(source[variable])
        compat.adopt_context(source)
