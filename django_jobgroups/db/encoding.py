"""Text for a database whose encoding may lack some of its characters.

Text that people only read is escaped. So is JSON, which loses nothing by that. A name that has to
be found again is refused. ASCII needs no connection.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache

from django import db

from django_jobgroups.conf import conf
from django_jobgroups.utils.validation import storable

NOT_ASCII = re.compile(r"[^\x00-\x7f]")

# SQL_ASCII stores any bytes as they come. An encoding that Python lacks counts as ASCII.
CODECS = {
    "UTF8": "utf-8",
    "SQL_ASCII": "utf-8",
    **{f"LATIN{number}": f"latin{number}" for number in range(1, 11)},
    **{f"ISO_8859_{number}": f"iso8859_{number}" for number in range(5, 9)},
    **{f"WIN{number}": f"cp{number}" for number in (866, 874, *range(1250, 1259))},
    "KOI8R": "koi8_r",
    "KOI8U": "koi8_u",
    "EUC_CN": "gb2312",
    "EUC_JP": "euc_jp",
    "EUC_KR": "euc_kr",
}
MAPPED_OTHERWISE_IN_EUC_JP = "\xa2\xa3\xac\u2016\u2212\u301c"


def within(text: str, codec: str, escape: Callable[[str], str] = ascii) -> str:
    """The text, with each character that the codec lacks as ``escape`` puts it between quotes."""
    if codec == "utf-8":
        return text
    return NOT_ASCII.sub(lambda m: m[0] if has(codec, m[0]) else escape(m[0])[1:-1], text)


@lru_cache(maxsize=10_000)
def has(codec: str, character: str) -> bool:
    """Whether the codec has the character itself. Some of Python's would put in a look-alike."""
    if codec == "euc_jp" and character in MAPPED_OTHERWISE_IN_EUC_JP:
        return False
    encoded = character.encode(codec, "ignore")
    return len(encoded) <= 4 and encoded.decode(codec, "ignore") == character


def escaped(text: str, alias: str | None = None) -> str:
    """The text with what the database cannot store escaped. By default it is the jobs' one."""
    return within(storable(text), _codec_for(text, alias))


def escaped_json(document: str) -> str:
    return within(document, _codec_for(document), json.dumps)


def check(what: str, name: str) -> None:
    if within(name, codec := _codec_for(name)) != name:
        lacking = next(character for character in name if not has(codec, character))
        raise ValueError(
            f"{what} holds {lacking!r}, which the database's encoding, {of_server()}, does not "
            f"have: {name!r}."
        )


def of_server(alias: str | None = None) -> str:
    wrapper = db.connections[alias or conf().database]
    if wrapper.vendor != "postgresql":
        return "UTF8"
    wrapper.ensure_connection()
    with wrapper.wrap_database_errors:
        return str(wrapper.connection.info.parameter_status("server_encoding"))


def _codec_for(text: str, alias: str | None = None) -> str:
    return "utf-8" if text.isascii() else CODECS.get(of_server(alias), "ascii")
