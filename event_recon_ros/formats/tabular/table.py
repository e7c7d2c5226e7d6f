"""The interface between a container and the column reader."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

BLOCK_ROW_COUNT = 1 << 17


class ColumnTable(ABC):
    """Equally long numeric columns, read in blocks of rows.

    `names` has one entry per column, empty if unnamed. `row_count` may be an estimate.
    `block_count` is the number of positions at which reading can start. `can_seek` is false
    if reaching the last rows takes a full read.
    """

    names: Sequence[str]
    row_count: int
    block_count: int
    can_seek = True

    @abstractmethod
    def read_blocks(self, indices: Sequence[int], first_block: int) -> Iterator[list[np.ndarray]]:
        """Yield the columns at `indices` as 1-D arrays, from `first_block` to the end."""


class IndexedTable(ColumnTable):
    """A table that can read any range of rows."""

    def __init__(
        self, names: Sequence[str], row_count: int, block_row_count: int = BLOCK_ROW_COUNT
    ) -> None:
        self.names, self.row_count = names, row_count
        self._block_starts = range(0, row_count, block_row_count)
        self.block_count = len(self._block_starts)

    @abstractmethod
    def read_rows(self, start: int, stop: int) -> Sequence[np.ndarray]:
        """Return every column for the rows from `start` up to `stop`."""

    def read_blocks(self, indices: Sequence[int], first_block: int) -> Iterator[list[np.ndarray]]:
        for start in self._block_starts[first_block:]:
            columns = self.read_rows(start, min(start + self._block_starts.step, self.row_count))
            yield [columns[index] for index in indices]
