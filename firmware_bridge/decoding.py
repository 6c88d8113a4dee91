"""Turns the bytes of a user's file into text, whichever way Windows, macOS or Linux saved it."""

# Windows-1252 comes last, since nearly any bytes are valid in it.
_CODECS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}


def encoding_of(data: bytes) -> str | None:
    """The first encoding in which these bytes are text. Tables of numbers are no prose, so style is not judged."""
    from charset_normalizer import from_bytes  # few files need it, and it slows every start

    matches = from_bytes(data, cp_isolation=list(_CODECS), threshold=99, preemptive_behaviour=False)
    return next((codec for name, codec in _CODECS.items() if any(match.encoding == name for match in matches)), None)
