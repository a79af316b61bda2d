"""The secrets of one job, and masking them wherever a text repeats them."""

import base64
import json
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import msgspec

from django_jobgroups.compat import unwrap
from django_jobgroups.db.encoding import CODECS, within
from django_jobgroups.masking.contents import Items, items_of, keys_of, read_stored
from django_jobgroups.masking.names import holds_secret, is_description
from django_jobgroups.masking.patterns import Span, find_secrets

MASK = "********"
MAX_TEXT_LENGTH = 100_000
# Searched beyond a cut, which could otherwise leave half a secret unrecognised.
CUT_MARGIN = 2000
# JSON in a string in JSON: each level is another pass over the text.
MAX_JSON_NESTING = 3

# A shorter secret would match all over a text.
MIN_LENGTH = 4
# A shorter word or number is common in any text. It matches only as a whole word, and only if it
# has a secret name of its own.
WORD_LENGTH = 8
# Secrets are sought in pieces, which bounds the work at each position and finds cut ones too.
PIECE_LENGTH = 16

# The lines of a traceback that Python wrote: the heading, and each frame with its source.
FRAME = re.compile(
    r'^([ |]{0,40})  File ".*", line \d+.*(?:\n\1    .*)*|Traceback \(most recent call last\)',
    re.MULTILINE,
)
# An error may repeat the secret without its scheme, or a login's password without its user.
PREFIXED = re.compile(r"(?:(?:bearer|basic|token|api-?key) +|[\w.@-]*:(?!//))(\S+)", re.IGNORECASE)
NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9_.-]")
BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


class Secrets:
    def __init__(self) -> None:
        self._pieces: set[str] = set()
        self._lengths_by_start: dict[str, tuple[int, ...]] = {}

    def collect_stored(self, job_class: type | None, stored: str) -> dict[str, Any] | None:
        """Remember the secrets in a row's JSON, and return its fields if it can be read."""
        fields = read_stored(job_class, stored)
        self.collect(stored if fields is None else fields)
        return fields

    def collect(self, value: Any, limit: int = sys.maxsize) -> None:
        """Remember the secrets at any depth.

        ``limit`` bounds the number of values and each one's length. Live objects need one, since
        they can contain themselves.
        """
        self._collect(value, False, limit, MAX_JSON_NESTING)

    def mask(self, text: str, limit: int = MAX_TEXT_LENGTH, *, is_code: bool = False) -> str:
        """The text, cut at the limit, without these secrets or any that its own form gives away."""
        searched = text[: limit + CUT_MARGIN]
        spans = [*find_secrets(searched, is_code), *self._find_repeats(searched, is_code)]
        return _replace(text[:limit], spans) + ("…" if len(text) > limit else "")

    def mask_key(self, key: str) -> str:
        """A limit's or a unique key, in which "auth:42" is no secret's name and value."""
        return _replace(key, [*find_secrets(key, is_code=True), *self._find_repeats(key, False)])

    def mask_traceback(self, text: str) -> str:
        parts, position = [], 0
        for frame in FRAME.finditer(text):
            parts += [self.mask(text[position : frame.start()]), self.mask(frame[0], is_code=True)]
            position = frame.end()
        return "".join([*parts, self.mask(text[position:])])

    def _collect(self, value: Any, in_secret: bool, limit: int, json_nesting: int) -> None:
        for leaf, is_named, is_inside in _leaves(value, in_secret, limit):
            hides = is_named or is_inside
            if issubclass(type(leaf), str):
                text = leaf[:limit]
            elif hides and type(leaf) in (int, float):
                text = str(leaf)
            else:
                continue
            is_common = len(text) < WORD_LENGTH and (text.isalpha() or text.isdigit())
            self._collect_text(text, is_named or (is_inside and not is_common))
            if json_nesting and text.lstrip().startswith(("{", "[")):
                with suppress(ValueError, msgspec.DecodeError, RecursionError):
                    self._collect(msgspec.json.decode(text), hides, limit, json_nesting - 1)

    def _collect_text(self, text: str, is_secret: bool) -> None:
        if len(text) < MIN_LENGTH:
            return
        found = {text[start:end] for start, end in find_secrets(text)}
        for secret in found | {text} if is_secret else found:
            for spelling in _spellings(secret):
                self._add(spelling)

    def _add(self, secret: str) -> None:
        if len(secret) < MIN_LENGTH:
            return
        starts = range(0, len(secret) - PIECE_LENGTH, PIECE_LENGTH)
        for piece in (secret[-PIECE_LENGTH:], *(secret[i : i + PIECE_LENGTH] for i in starts)):
            self._pieces.add(piece)
            lengths = self._lengths_by_start.get(piece[:MIN_LENGTH], ())
            if len(piece) not in lengths:
                self._lengths_by_start[piece[:MIN_LENGTH]] = (*lengths, len(piece))

    def _find_repeats(self, text: str, is_code: bool) -> Iterator[Span]:
        for start in range(len(text) if self._pieces else 0):
            for length in self._lengths_by_start.get(text[start : start + MIN_LENGTH], ()):
                piece, end = text[start : start + length], start + length
                if len(piece) < length or piece not in self._pieces:
                    continue
                if length < PIECE_LENGTH and (piece.isalpha() or piece.isdigit()):
                    is_in_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
                    if is_code or (is_in_word and length < WORD_LENGTH):
                        continue
                yield start, end


def _leaves(value: Any, in_secret: bool, limit: int) -> Iterator[tuple[Any, bool, bool]]:
    """Each innermost value, whether it has a secret name, and whether it is within a secret."""
    pending: deque[tuple[Items, bool]] = deque([([value], in_secret)])
    while pending:
        items, in_secret = pending.popleft()
        for key in keys_of(items):
            if (limit := limit - 1) < 0:
                return
            if type(key) is str and ":" in key:  # A URL, perhaps.
                yield key, False, False
            item = unwrap(items[key])
            is_named, is_inside = holds_secret(items, key), in_secret and not is_description(key)
            if (inner := items_of(item)) is None:
                yield item, is_named, is_inside
            elif inner:
                pending.append((inner, is_named or is_inside))


def _spellings(secret: str) -> set[str]:
    """The forms in which an error might repeat a secret."""
    spellings = {secret}
    if NEEDS_ESCAPING.search(secret):
        encoded = secret.encode(errors="replace")
        spellings |= {secret.strip(), repr(secret)[1:-1], repr(encoded)[2:-1]}
        spellings |= {json.dumps(secret)[1:-1], unquote(secret)}
        spellings |= {quote(encoded), quote(encoded, safe=""), quote_plus(encoded)}
        if not secret.isascii():  # As a database that lacks some of its characters stores it.
            forms = secret, repr(secret)[1:-1]
            spellings |= {within(form, codec) for form in forms for codec in CODECS.values()}
            spellings.add(within(secret, "ascii"))
        if prefixed := PREFIXED.fullmatch(secret):
            spellings.add(prefixed[1])
    if len(secret) % 4 == 0 and BASE64.fullmatch(secret):  # How bytes are stored.
        spellings.add(repr(base64.b64decode(secret))[2:-1])
    return spellings


def _replace(text: str, spans: Iterable[Span]) -> str:
    """Replace the spans with masks. Spans that touch or overlap become one."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start < len(text) and (start > position or not parts):
            parts += [text[position:start], MASK]
        position = max(position, end) if start < len(text) else position
    return "".join([*parts, text[position:]])
