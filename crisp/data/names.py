"""Class names, which must be equal wherever they look equal."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator


def _as_it_looks(name: str) -> str:
    """macOS stores accents apart from their letters, and copied text brings no-break spaces."""
    if not (plain := " ".join(unicodedata.normalize("NFC", name).split())):
        raise ValueError("a class needs a name")
    return plain


ClassName = Annotated[str, AfterValidator(_as_it_looks)]
