"""The sizes at which the network reads frames."""

from collections.abc import Sequence


def scaled_size(sides: tuple[int, int], short_side: int, max_long_side: int) -> tuple[int, int]:
    scale = min(short_side / min(sides), max_long_side / max(sides))
    return max(1, int(sides[0] * scale + 0.5)), max(1, int(sides[1] * scale + 0.5))


def padded_size(sizes: Sequence[Sequence[int]], divisor: int) -> tuple[int, int]:
    """The least multiples of `divisor` that hold every (height, width)."""
    height, width = map(max, zip(*sizes, strict=True))
    return height + -height % divisor, width + -width % divisor
