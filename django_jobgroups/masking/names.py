"""Which names mean that their value is a secret."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

MAX_NAME_LENGTH = 100

# These match a name in snake case. Short words must be whole, so that "author" stays readable.
SECRET = re.compile(
    r"pass_?(w|phrase|code)|secret(?!ar)|token(?!i[sz])|credential|signature|cookie"
    r"|authori[sz]ation|session_?id|card_?number|(recovery|backup)_?code"
    r"|(api|access|private|auth|signing|cryption|licen[cs]e|master|session|ssh|hmac|stripe)_?key"
    r"|(db|sql|admin|root|user|login|mail|smtp|ftp|ssh|key|store)(pass|pw)(?![a-z])|pwd(?![a-z])"
    r"|(?<![a-z])(auth|pass|pw|psk|creds?|pin|[ht]?otp|dsn|jwt|bearer|sig$|cv[cv]|ssn)(?![a-z])"
)
DESCRIPTION = re.compile(
    r"(^|_)(type|kind|name|count|rate|length|limit|at|expiry|ttl|method|scheme|mode|backends?"
    r"|provider|class|model|fields?|error|exception)$"
)
ROUND = re.compile(r"(^|_)(first|second|third|next|last|final|single|multi)_pass$")
KEY = re.compile(r"(^|_)keys?(?![a-z])")

# A name that stands apart from its value: a command's option, or the first of a pair.
LABEL = re.compile(r"[\w.-]+")
WORD = re.compile(r"[A-Za-z][a-z_]{0,14}")
CHOSEN_BY_A_PERSON = re.compile(r"pass|pw|secret", re.I)

# curl's "user:password", but not a URL or Docker's "1000:1000".
LOGIN_OPTIONS = ("-u", "--user", "--proxy-user")
LOGIN = re.compile(r"(?!\d+:\d+$)[\w.@\\-]*:(?!//)")

# Letters mixed with digits, more letters than a word has, or a prefix such as Stripe's.
RANDOM_LOOKING = re.compile(
    r"(?=[a-z]{0,5}\d)(?=\d{0,5}[a-z])[a-z\d]{6}|[a-z\d]{20}|^[spr]k[_-]", re.I
)
FILE_NAME = re.compile(r"\.[a-z]{2,7}$")


def is_secret(name: Any, value: object) -> bool:
    if not issubclass(type(name), str) or value is None or type(value) is bool:
        return False
    if name in LOGIN_OPTIONS:
        return type(value) is str and bool(LOGIN.match(value))
    name = _in_snake_case(name[-MAX_NAME_LENGTH:])
    if type(value) is int and (name.endswith("tokens") or (name == "pass" and value < 1000)):
        return False  # A count, as in max_tokens or "pass: 12, fail: 3".
    verdict = _judge(name)
    if verdict is None:
        values: Any = value if type(value) in (list, tuple) else [value]
        return any(map(looks_like_credential, values))
    return verdict


def may_be_secret(name: str) -> bool:
    return name in LOGIN_OPTIONS or _judge(_in_snake_case(name)) is not False


def holds_secret(items: Mapping[Any, Any] | Sequence[Any], key: Any) -> bool:
    """Whether ``items[key]`` is a secret, by its key or by a neighbour that names it."""
    value = items[key]
    if type(items) is list or not isinstance(items, Mapping):
        return key > 0 and _is_label(items[key - 1], value, in_pair=len(items) == 2)
    if type(key) is str and key.endswith(("value", "Value")):  # ParameterValue has ParameterKey.
        labels = (items.get(key[:-5] + end) for end in ("name", "Name", "key", "Key"))
        if any(is_secret(label, value) for label in labels):
            return True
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


def _is_label(label: object, value: object, in_pair: bool) -> bool:
    """Whether one item of a list says that the next is a secret."""
    if type(label) is not str or not LABEL.fullmatch(label):
        return False
    if label.startswith("-"):
        return is_secret(label, value)
    # Only a password can be a plain word, so ["auth", "shop"] is just two names.
    if type(value) is str and WORD.fullmatch(value) and not CHOSEN_BY_A_PERSON.search(label):
        return False
    return in_pair and is_secret(label, value)


@lru_cache(maxsize=4096)
def _judge(name: str) -> bool | None:
    """Whether the name is a secret's. None where only the value can tell."""
    if DESCRIPTION.search(name) or ROUND.search(name):
        return False
    if SECRET.search(name):
        return True
    return None if KEY.search(name) else False


@lru_cache(maxsize=4096)
def _in_snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()
