"""For users of detectron2. Nothing else needs it, and only its modules here import it."""

from importlib.util import find_spec

from crisp.errors import InputError


def require_detectron2(purpose: str) -> None:
    if not find_spec("detectron2"):
        raise InputError(f"{purpose} needs detectron2. Install it, for example with `make detectron2`.")
