"""Text for a database whose encoding may lack some of its characters.

Text that people only read is escaped. So is JSON, which loses nothing by that. A name that has to
be found again is refused. ASCII needs no connection.
"""

import json

from django import db

from django_jobgroups.conf import conf
from django_jobgroups.utils.encodings import CODECS, has, within
from django_jobgroups.utils.validation import storable


def escaped(text: str, alias: str | None = None) -> str:
    """For the jobs' database, unless another is named."""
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
