"""The error that users cause, as opposed to bugs."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in a spec or a file. The message gives the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence naming the known word nearest to a misspelt one, or nothing."""
    spellings = {own.casefold(): own for own in known}
    nearest = get_close_matches(word[:200].casefold(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""


def brief(cause: object) -> str:
    """A library's complaint on one line, short enough to quote in a message."""
    return " ".join(str(cause).split())[:200]


def printable(text: str) -> str:
    """Text from a user's file, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
