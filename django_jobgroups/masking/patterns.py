"""Finding secrets in text by what stands around them.

Every pattern is bounded, or consumes what it scans, so that the time is linear on any text.
"""

import re
from collections.abc import Iterator

from django_jobgroups.masking.names import is_secret, looks_like_credential, may_be_secret

Span = tuple[int, int]

FIRST_LOOK_LENGTH = 100

# Secrets that need no name. Each alternative has one group.
UNNAMED = re.compile(
    r"""
      ://[^\s:/@]*+: ( [^\s/"]+ | (?!\d+/)[^\s:@"]++ ) @             # A URL's password
    | ://(?P<user>[^\s:/@]++)@                                      # A token as a URL's user
    | \b[Bb]earer\ (?![a-z]{1,15}\b(?![-.]\w)) ([\w.~+/=-]*[\w=])   # But not "bearer token"
    | \b( (?:[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abp]-) [\w-]{8,} )
    | PRIVATE\ KEY----- ([^-]{16,})
    """,
    re.VERBOSE,
)

# Quotes have backslashes where JSON is nested in JSON or in a repr.
NAME = re.compile(
    r"""
    (?<![\w.-]) (?:
        (?P<option>--[\w.-]{1,100}+) (?: \ {1,8} | ["'],\ ? ) (?!["']?--)
      | (?P<name>[\w.-]{1,100}+) (?:\\{0,7}["'])? \]? [ \t]{0,20}
        (?P<sign> =>? (?!=) | :(?!//|:) | >(?=[^<>]{1,200}</) ) [ \t]{0,20}
    )
    """,
    re.VERBOSE,
)
VALUE = re.compile(
    r"""
      b?(?P<quote>\\{0,7}["']) (?P<quoted>.*?) (?: (?<!\\)(?P=quote) | \Z )
    | [\[{] (?P<bracketed>[^\]}]*)
    | (?P<scheme>(?i:bearer|basic|token|digest|api-?key)\ )? (?P<bare>\S[\w=+/-]*+\S*?)
      (?= [,.;)\]}"']{0,8}(?:\s|\Z) | [&;][\w. -]{1,60}= | ["']?,["'] | </ | \\[rn] )
    """,
    re.VERBOSE | re.DOTALL,
)
# Values that may hold spaces: a Cookie header, and an option that is a whole argument.
COOKIES = re.compile(r"""(?P<bare>[^\s"'][^\r\n"'\\]*)""")
ARGUMENT = re.compile(r"""(?P<bare>[^\s"'].*?)(?=\ -|["'][,\])]|$)""", re.MULTILINE)
WORD_OR_STATUS = re.compile(r"[^\W\d_]{1,15}|\d{1,3}")
NO_VALUE = re.compile(r"None|null|[Tt]rue|[Ff]alse|\W{0,3}|&[\w.-]+=.*")


def find_secrets(text: str, is_code: bool = False) -> Iterator[Span]:
    """Where the secrets are. In source code, only a literal can be one."""
    for match in UNNAMED.finditer(text):
        if not match["user"] or looks_like_credential(match["user"]):
            yield match.span(match.lastindex or 0)

    position = 0
    while name := NAME.search(text, position):
        position = name.end()
        # A short look first: reading each long value that is then no secret would be quadratic.
        if _is_secret_pair(name, is_code) and (value := _value_after(name, len(text))):
            yield value.span(value.lastgroup or 0)
            position = value.end()


def _value_after(name: re.Match[str], end: int) -> re.Match[str] | None:
    text, start, word = name.string, name.start(), name["name"] or ""
    special = None
    if word.lower().endswith("cookie") and name["sign"] == ":":
        special = COOKIES.match(text, name.end(), end)
    elif word.startswith("--") and text[start - 1 : start] in ("", "'", '"'):
        special = ARGUMENT.match(text, name.end(), end)
    return special or VALUE.match(text, name.end(), end)


def _is_secret_pair(name: re.Match[str], is_code: bool) -> bool:
    word = name["name"] or name["option"]
    if not may_be_secret(word):
        return False
    if not (match := _value_after(name, name.end() + FIRST_LOOK_LENGTH)):
        return False
    kind = match.lastgroup or 0
    value = match[kind]
    if NO_VALUE.fullmatch(value) or not is_secret(word, int(value) if value.isdecimal() else value):
        return False
    if kind == "quoted":
        return True
    if is_code or value == word:  # A variable, as in token=token.
        return False
    is_prose = name["sign"] == ":" and WORD_OR_STATUS.fullmatch(value)
    return not is_prose or _is_header_or_setting(name)


def _is_header_or_setting(name: re.Match[str]) -> bool:
    """Tells "X-Api-Key: word" and YAML's "password: word" from "invalid token: expired"."""
    word = name["name"]
    if "-" in word or word.lower() == "authorization":
        return True
    before = name.string[max(0, name.start() - 40) : name.start()].rstrip(" -")
    return before[-1:] in ("", "\n") and word in (word.lower(), word.upper(), word.capitalize())
