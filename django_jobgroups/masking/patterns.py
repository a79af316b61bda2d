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
      ://[^\s:/?#]*+: (?!\d{1,5}[/?#]) ([^\s/"]+ | [^\s:@"]++) @    # A URL's password, not its port
    | ://(?P<user>[^\s:/?#@]++)@                                    # A token as a URL's user
    | \b(?i:password|identified\ by)\ \\{0,7}' ((?:[^']|'')+) '     # SQL
    | \b[Bb]earer\ (?![a-z]{1,15}\b(?![-.]\w)) ([\w.~+/=-]*[\w=])   # But not "bearer token"
    | \b( (?:[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abp]-) [\w-]{8,} )
    | \b( whsec_ [\w+/=-]{8,} )
    | PRIVATE\ KEY----- ([^-]{16,})
    """,
    re.VERBOSE,
)

# The content is only looked at, since CDATA can hold more elements.
ELEMENT = re.compile(
    r"""
    < (?:[\w.-]++:)? (?P<name>[\w.-]{1,100}+) (?:\s[^<>]*+)? (?<!/)> \s*+
    (?= <!\[CDATA\[ (.{1,1000}?) \]\]> | ([^<]++) </ )
    """,
    re.VERBOSE | re.DOTALL,
)

# Quotes have backslashes where JSON is nested in JSON or in a repr. URLs have %5D for ], %3D for =.
NAME = re.compile(
    r"""
    (?: %[0-9A-Fa-f]{2} | (?<![\w.-]) ) (?:
        (?P<option>-u|--[\w.-]{1,100}+) (?: \ {1,8} | ["'],\ ? ) (?!["']?--)
      | (?P<name>[\w.-]{1,100}+) (?:\\{0,7}["'])? (?:\]|%5[Dd])? [ \t]{0,20}
        (?P<sign> =>? (?!=) | %3[Dd] | :(?!//|:) ) [ \t]{0,20}
    )
    """,
    re.VERBOSE,
)
SCHEME = r"(?i:(?:bearer|basic|token|digest|api-?key)\ )?"
VALUE = re.compile(
    r"""
      b?(?P<quote>\\{0,7}["']) (?P<quoted>.*?) (?: (?<!\\)(?P=quote) | \Z )
    | [\[{] (?P<bracketed>[^\]}]*)
    | [|>][-+]? [\r\n]++ (?P<indent>\ ++) (?P<block> [^\r\n]+ (?:[\r\n]++(?P=indent)[^\r\n]*)* )
    | """
    + SCHEME
    + r""" (?P<bare>\S[\w=+/-]*+\S*?)
      (?= [,.;)\]}"']{0,8}(?:\s|\Z) | (?:[&;]|%26)[\w. -]{1,60}(?:=|%3[Dd])
        | ["']?,["'] | </ | \\[rn] )
    """,
    re.VERBOSE | re.DOTALL,
)
# Values that may hold spaces: a Cookie header, an option that is a whole argument, and a setting.
COOKIES = re.compile(r"""(?P<bare>[^\s"'][^\r\n"'\\]*)""")
ARGUMENT = re.compile(r"""(?P<bare>[^\s"'].*?)(?=\ -|["'][,\])]|$)""", re.MULTILINE)
SETTING = re.compile(SCHEME + r"(?!b?['\"])(?P<bare>[^\s\[{|>].*?)(?= #|, \w+:|\r|$)", re.MULTILINE)
WORD_OR_STATUS = re.compile(r"[^\W\d_]{1,15}|\d{1,3}")
NO_VALUE = re.compile(r"None|null|[Tt]rue|[Ff]alse|\W{0,3}|&[\w.-]+=.*")


def find_secrets(text: str, is_code: bool = False) -> Iterator[Span]:
    """Where the secrets are. In source code, only a literal can be one."""
    for match in UNNAMED.finditer(text):
        if not match["user"] or looks_like_credential(match["user"]):
            yield match.span(match.lastindex or 0)

    for match in ELEMENT.finditer(text):
        if _is_secret_text(match["name"], match[match.lastindex or 0]):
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
    elif _is_setting(name):
        special = SETTING.match(text, name.end(), end)
    return special or VALUE.match(text, name.end(), end)


def _is_secret_pair(name: re.Match[str], is_code: bool) -> bool:
    word = name["name"] or name["option"]
    match = may_be_secret(word) and _value_after(name, name.end() + FIRST_LOOK_LENGTH)
    if not match or not _is_secret_text(word, value := match[match.lastgroup or 0]):
        return False
    if match.lastgroup in ("quoted", "block"):
        return True
    if is_code or value == word:  # A variable, as in token=token.
        return False
    # "invalid token: expired" is prose, unlike "X-Api-Key: word" and YAML's "password: word".
    is_prose = name["sign"] == ":" and WORD_OR_STATUS.fullmatch(value)
    return not is_prose or "-" in word or word.lower() == "authorization" or _is_setting(name)


def _is_secret_text(name: str, value: str) -> bool:
    value = value[:FIRST_LOOK_LENGTH]
    if NO_VALUE.fullmatch(value):
        return False
    return is_secret(name, int(value) if value.isdecimal() else value)


def _is_setting(name: re.Match[str]) -> bool:
    """Whether a line starts with "name:", and the name is not in an exception's mixed case."""
    word, start = name["name"], name.start()
    if name["sign"] != ":" or word not in (word.lower(), word.upper(), word.capitalize()):
        return False
    return name.string[max(0, start - 40) : start].rstrip(" -")[-1:] in ("", "\n")
