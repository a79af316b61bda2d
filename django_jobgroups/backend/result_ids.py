"""A task result's id: a UUID of its job's id and 74 random bits.

The job's id finds the row, so no index is needed. The random bits are stored with the arguments.
"""

import re
import secrets


def new_token() -> str:
    version, variant = 0x8 << 76, 0b10 << 62
    return f"{secrets.randbits(76) & ~(0b11 << 62) | version | variant:020x}"


def encode(job_id: int, token: str | None) -> str:
    """A task that version 0.1.0 stored has no token, and is known by its job's id."""
    if not token:
        return str(job_id)
    digits = f"{job_id:012x}"
    return f"{digits[:8]}-{digits[8:]}-{token[:4]}-{token[4:8]}-{token[8:]}"


def job_id_in(result_id: str) -> int | None:
    if re.fullmatch(r"[0-9]{1,18}", result_id):
        return int(result_id)
    match = re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-", result_id)
    return int(match[1] + match[2], 16) if match else None
