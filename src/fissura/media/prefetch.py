"""Start the work on later items while the caller handles the current one."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from fissura.media.photos import read_photo

T = TypeVar("T")


def prefetch_items(items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items` in order, with up to `count` later ones already taken from the iterable."""
    pending: deque[T] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > count:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def prefetch_photos(paths: Sequence[Path]) -> Iterator[Future[np.ndarray]]:
    """Yield a future of `read_photo` for each path, in order, with one more already started."""
    with ThreadPoolExecutor(1) as pool:
        yield from prefetch_items((pool.submit(read_photo, path) for path in paths), 1)
