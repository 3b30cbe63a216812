"""The error that users cause, as opposed to bugs."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in a spec or a file. The message gives the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence naming the known word nearest to a misspelt one, or nothing."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
