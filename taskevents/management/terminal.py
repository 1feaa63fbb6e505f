"""Showing other people's text in a terminal."""

from __future__ import annotations

import re

# Control codes, line separators, overrides of the writing direction, and surrogates, which can't be encoded.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line that a terminal shows and does not obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text).expandtabs(4))
