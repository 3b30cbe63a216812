"""Random streams as functions of their purpose, so that no draw depends on what ran before it."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(value: Any) -> str:
    """SHA-256 of a JSON value, in hex."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def seed_of(*purpose: Any) -> int:
    return int(digest(purpose)[:15], 16)


def rng_of(*purpose: Any) -> np.random.Generator:
    return np.random.default_rng(seed_of(*purpose))
