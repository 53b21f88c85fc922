"""Progress bars."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """Shown on standard error if that is a terminal, once the work has taken a second."""
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(items, doing, total, leave=False, disable=None, delay=1)
    return bar
