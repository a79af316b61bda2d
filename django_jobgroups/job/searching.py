"""Finding jobs, or their attempts, by the words that people type."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Q

from django_jobgroups.db import encoding
from django_jobgroups.job import registry

MAX_WORDS = 8
# What a row shows around a name and its value, as in order="A1", and what is stored differs.
PUNCTUATION = re.compile(r"""[=:"“”,…#{}\[\]]+""")
# A model instance is found by its primary key, as in order={"model": "shop.Order", "pk": "48213"}.
BETWEEN_PARTS = r"\W+(model\W+\w+\.\w+\W+pk\W+)?"


class Words:
    """Each word has to be in the job's name, be its exception's, or be whole in its arguments."""

    def __init__(self, term: str, names_in_use: Iterable[str] = ()) -> None:
        known = {*registry.definitions, *names_in_use}
        found = [_Word(word, known) for word in term.split()[:MAX_WORDS]]
        # A number rules out the most rows, so it goes first.
        self._words = sorted(found, key=lambda word: not any(map(str.isdigit, word.text)))
        self.name_a_class = any(word.names for word in found)
        self.may_be_labels = all(word.names or word.may_be_exception for word in found)

    def in_labels(self) -> Q:
        """A filter for the rows that match whatever their arguments."""
        return Q(*(word.in_labels for word in self._words))

    def may_match(self, arguments: str = "arguments") -> Q:
        """A filter for the candidates, given the name of the column of their stored arguments."""
        return Q(*(word.in_labels | word.in_stored(arguments) for word in self._words))

    def match(self, name: str, error_type: str, masked_arguments: str) -> bool:
        """Only what is shown counts, or a search would confirm a guessed secret."""
        return all(word.matches(name, error_type, masked_arguments) for word in self._words)


def having_error_type(given: str) -> Q:
    """A filter for an exception's name in any case, with or without its module."""
    kind = encoding.escaped(given)
    return Q(error_type__gt="") & (Q(error_type__iexact=kind) | Q(error_type__iendswith=f".{kind}"))


class _Word:
    def __init__(self, text: str, known_names: set[str]) -> None:
        self.text, self._folded = text, text.casefold()
        self._parts = [part for part in PUNCTUATION.split(text) if part] or [text]
        self._shown = re.compile(_whole(self._parts), re.IGNORECASE)
        self.names = set(filter(self._is_in_name, known_names))
        if "." in text:
            self.names.add(text)
        self.in_labels = Q(name__in=sorted(map(encoding.escaped, self.names)))
        self.may_be_exception = all(part.isidentifier() for part in text.split("."))
        if self.may_be_exception:
            self.in_labels |= having_error_type(text)

    def in_stored(self, arguments: str) -> Q:
        """A task's positional arguments are stored without their names, so only a value counts."""
        pattern = _whole(self._parts[-1:], encoding.escaped_json)
        taking_it = [
            name
            for name, known in registry.definitions.items()
            if not known.is_abstract
            and self._parts[-1].casefold() in _positional_names(known.job_class)
        ]
        return Q(**{f"{arguments}__iregex": pattern}) | Q(name__in=taking_it)

    def matches(self, name: str, error_type: str, masked_arguments: str) -> bool:
        return (
            name in self.names
            or f".{error_type}".casefold().endswith(f".{self._folded}")
            or bool(self._shown.search(masked_arguments))
        )

    def _is_in_name(self, name: str) -> bool:
        path = name.casefold()
        is_in_last = not self.text.isdigit() and self._folded in path.rpartition(".")[2]
        return is_in_last or f".{self._folded}." in f".{path}."


def _whole(parts: list[str], as_stored: Callable[[str], str] = str) -> str:
    """A pattern that Python and PostgreSQL read alike, whose locale may know only ASCII's cases."""

    def in_any_case(letter: str) -> str:
        if letter.isascii():
            return re.escape(letter)
        cases = (as_stored(case) for case in (letter, letter.lower(), letter.upper()))
        return "(" + "|".join(case.replace("\\", "\\\\") for case in cases) + ")"

    spelt = BETWEEN_PARTS.join("".join(map(in_any_case, part)) for part in parts)
    return rf"(^|\W|\\[nrt]){spelt}(\W|$)"


def _positional_names(job_class: Any) -> set[str]:
    return {
        each.name.casefold() for each in job_class._parameters() if each.kind < each.KEYWORD_ONLY
    }
