"""Showing a value with its secrets masked and its size bounded: the walk that all forms share."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from django_jobgroups.compat import unwrap
from django_jobgroups.masking.contents import Items, items_of, keys_of
from django_jobgroups.masking.names import holds_secret
from django_jobgroups.masking.secrets import MASK, MAX_TEXT_LENGTH, Secrets
from django_jobgroups.utils import formatting

MAX_FIELDS = 100


class Walker:
    """Walks a value, and gives dicts and lists. A subclass may give another form."""

    max_depth = 20
    max_text_length = MAX_TEXT_LENGTH
    max_values_in_field = sys.maxsize

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._values_left = self.max_values_in_field

    def walk(self, value: Any, depth: int = 0) -> Any:
        self._values_left -= 1
        try:
            if type(value := unwrap(value)) is str:
                return self.leaf(self.text(value))
            if (items := self.items_of(value)) is None:
                return self.leaf(value)
            return self.collection(value, items, depth)
        except Exception:  # Anything may be in a job's fields, and showing it must not fail.
            return self.unreadable(value)

    def walk_items(
        self, items: Items, depth: int, *, are_fields: bool = False
    ) -> Iterator[tuple[Any, Any]]:
        """Each key with what is shown of its value, as far as the limits allow."""
        for key in keys_of(items):
            if are_fields:
                self._values_left = self.max_values_in_field
            if self._values_left <= 0 or depth >= self.max_depth:
                return
            yield key, self.walk(MASK if holds_secret(items, key) else items[key], depth + 1)

    def text(self, text: str) -> str:
        return self.secrets.mask(text, self.max_text_length)

    def key(self, key: str) -> str:
        return self.text(key)

    def items_of(self, value: Any) -> Items | None:
        return items_of(value)

    def leaf(self, value: Any) -> Any:
        """What is shown of text that is masked already, or of a value that has no items."""
        return value

    def collection(self, value: Any, items: Items, depth: int) -> Any:
        pairs = self.shown_items(items, depth)
        return dict(pairs) if isinstance(items, dict) else [shown for _key, shown in pairs]

    def shown_items(
        self, items: Items, depth: int, *, are_fields: bool = False
    ) -> list[tuple[Any, Any]]:
        """The masked keys and values, with a last pair that counts what is left out."""
        walked = islice(
            self.walk_items(items, depth, are_fields=are_fields), MAX_FIELDS if are_fields else None
        )
        pairs = [(self.key(key) if type(key) is str else key, shown) for key, shown in walked]
        if omitted := len(items) - len(pairs):
            pairs.append(("…", _("… %s more") % formatting.number(omitted)))
        return pairs

    def unreadable(self, value: Any) -> Any:
        return MASK
