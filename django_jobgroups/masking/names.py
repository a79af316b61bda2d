"""Which names mean that their value is a secret."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

MAX_NAME_LENGTH = 100

# These match a name in snake case. Short words must be whole, so that "author" stays readable.
SECRET = re.compile(
    r"pass_?(w|phrase|code)|secret(?!ar)|token(?!i[sz])|credential|signature|cookie"
    r"|authori[sz]ation|(api|access|private|auth)_?key|session_?id|card_?number"
    r"|(?<![a-z])(auth|pass|pwd|pin|otp|dsn|jwt|bearer|cv[cv]|ssn)(?![a-z])"
)
DESCRIPTION = re.compile(
    r"(^|_)(type|kind|name|count|length|limit|at|expiry|ttl|method|scheme|fields?|error|exception)$"
)
KEY = re.compile(r"(?:^|(?<![a-z0-9])([a-z0-9]+)_)keys?(?![a-z])")
ORDINARY_KEY = re.compile(
    r"sort|order|group|partition|shard|foreign|unique|natural|lookup|index|join|row|column|field"
    r"|cache|lock|idempotency|dedupe?|routing|s3|object|file|storage|translation|public"
)

# A name that stands apart from its value: a command's option, or the first of a pair.
LABEL = re.compile(r"[\w.-]+")

# Letters mixed with digits, more letters than a word has, or a prefix such as Stripe's.
RANDOM_LOOKING = re.compile(
    r"(?=[a-z]{0,5}\d)(?=\d{0,5}[a-z])[a-z\d]{6}|[a-z\d]{20}|^[spr]k[_-]", re.I
)
FILE_NAME = re.compile(r"\.[a-z]{2,7}$")


def is_secret(name: Any, value: object) -> bool:
    if not issubclass(type(name), str) or value is None or type(value) is bool:
        return False
    name = _in_snake_case(name[-MAX_NAME_LENGTH:])
    if type(value) is int and name.endswith("tokens"):  # A count, as in max_tokens.
        return False
    verdict = _judge(name)
    if verdict is None:
        values: Any = value if type(value) in (list, tuple) else [value]
        return any(map(looks_like_credential, values))
    return verdict


def may_be_secret(name: str) -> bool:
    return _judge(_in_snake_case(name)) is not False


def holds_secret(items: Mapping[Any, Any] | Sequence[Any], key: Any) -> bool:
    """Whether ``items[key]`` is a secret, by its key or by a neighbour that names it."""
    value = items[key]
    if type(items) is list or not isinstance(items, Mapping):
        label = items[key - 1] if key else None
        return (
            type(label) is str
            and (len(items) == 2 or label.startswith("-"))
            and bool(LABEL.fullmatch(label))
            and is_secret(label, value)
        )
    if key in ("value", "Value"):
        return any(is_secret(items.get(label), value) for label in ("name", "Name", "key", "Key"))
    return is_secret(key, value)


def is_description(name: object) -> bool:
    """Whether the name is for a fact about a secret, as ``token_type`` is."""
    return type(name) is str and bool(DESCRIPTION.search(_in_snake_case(name[-MAX_NAME_LENGTH:])))


def looks_like_credential(value: Any) -> bool:
    if type(value) is bytes:
        return len(value) >= 12
    if not issubclass(type(value), str):
        return False
    is_random = len(value) >= 12 and RANDOM_LOOKING.search(value[:40])
    return bool(is_random) and not FILE_NAME.search(value[-8:])


@lru_cache(maxsize=4096)
def _judge(name: str) -> bool | None:
    """None where only the value can tell."""
    if DESCRIPTION.search(name):
        return False
    if SECRET.search(name):
        return True
    if not (key := KEY.search(name)):
        return False
    # A primary key is a row's id to a database, and a credential to Azure.
    return None if key[1] in (None, "primary") else not ORDINARY_KEY.fullmatch(key[1])


@lru_cache(maxsize=4096)
def _in_snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()
