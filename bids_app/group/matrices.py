"""The edges of everyone in a cohort: read once, person by person, and fitted in blocks of edges.

`gather` transposes the people's matrices into `CohortMatrix` tables, whose blocks lie one after
the other in a flat array. `MatrixBuffer` decides whether that array is in memory or on disk.
"""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_app.io.spilled import SpillFile

# What one process may hold of these tables, and what all together may.
_IN_MEMORY_BYTES, _SHARED_BYTES = 768 * 2**20, 1536 * 2**20
# People are stored a few at a time: enough for long writes to a file, or few enough for the cache.
_BATCH_BYTES, _CACHED_BYTES = 64 * 2**20, 8 * 2**20
# The tables' blocks in float64 should stay in the processor's cache, and each under the 32 MiB from
# which the C library asks the system for new pages each time.
_BLOCK_VALUES = 3 * 2**20
_BLOCK_WIDTHS = (400, 16000)
_SAMPLE_VALUES = 2**22
_SAMPLE_WIDTHS = (2000, 4000)
# Each edge with missing people has its own normal equations, which grow with the model.
_EQUATION_VALUES = 2**21
_LEAST_WIDTH = 256
# What the fits hold for each value of a block, and the bytes and width that a block always gets.
_BYTES_PER_BLOCK_VALUE, _LEAST_FOR_BLOCKS, _NARROWEST = 48, 24 * 2**20, 48


def sample_width(people: int) -> int:
    """How many random edges `CohortMatrix.sample` has at most."""
    return int(np.clip(_SAMPLE_VALUES // people, *_SAMPLE_WIDTHS))


class MatrixBuffer:
    """Where each of so many `processes` holds its tables: in memory, or in files in `scratch`.

    There are fewer processes if the disk cannot hold files of `largest` values for each.
    Of each process's `memory` in bytes the blocks come first, and the tables get what they leave.
    """

    #: The memory under which blocks get narrower, and fits slower.
    FOR_BLOCKS = _BLOCK_VALUES * _BYTES_PER_BLOCK_VALUE

    def __init__(
        self, scratch: Path, processes: int, largest: int, memory: float = math.inf
    ) -> None:
        for_tables = min(_IN_MEMORY_BYTES, memory - self.FOR_BLOCKS)
        if 4 * largest > max(min(for_tables, _SHARED_BYTES // processes), 0):
            processes = int(np.clip(shutil.disk_usage(scratch).free // (4 * largest), 1, processes))
        self._scratch, self.processes = scratch, processes
        self._most_values = min(for_tables, _SHARED_BYTES // processes) // 4
        self._limit, self._memory = memory, np.empty(0, np.float32)

    def for_blocks(self) -> float:
        """The bytes that the tables in memory leave."""
        return max(self._limit - self._memory.nbytes, _LEAST_FOR_BLOCKS)

    @contextmanager
    def stores(self, tables: int, size: int) -> Iterator[Sequence[np.ndarray | SpillFile]]:
        """A flat array for each table. One set at a time, as the next gets the same memory."""
        if tables * size > self._most_values:
            with ExitStack() as files:
                yield [
                    files.enter_context(closing(SpillFile(self._scratch))) for _ in range(tables)
                ]
            return
        if len(self._memory) < tables * size:  # A virtual machine's new pages are slow.
            self._memory = np.empty(tables * size, np.float32)
        yield np.split(self._memory[: tables * size], tables)


@dataclass(frozen=True)
class CohortMatrix:
    """A (people, edges) float32 table with NaN for missing values, which may not fit in memory.

    `sample` is (people, a few thousand): the same random edges for everyone.
    """

    sample: np.ndarray
    edges: int
    width: int
    store: np.ndarray | SpillFile

    def blocks(self) -> Iterator[np.ndarray]:
        """(people, up to `width`) for each run of edges in turn."""
        return map(self._block, range(0, self.edges, self.width))

    def columns(self, positions: np.ndarray) -> np.ndarray:
        """(people, positions). Only the blocks that hold these edges are read."""
        values = np.empty((len(self.sample), len(positions)), np.float32)
        numbers, within = np.divmod(positions, self.width)
        for number in np.unique(numbers):
            is_here = numbers == number
            values[:, is_here] = self._block(number * self.width)[:, within[is_here]]
        return values

    def rewrite(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace each block by one of its shape and type."""
        for start in range(0, self.edges, self.width):
            self.write(start, 0, change(self._block(start)))

    def write(self, start: int, first_person: int, values: np.ndarray) -> None:
        """Store consecutive people's rows of the block whose first edge is `start`."""
        offset = len(self.sample) * start + first_person * values.shape[1]
        self.store[offset : offset + values.size] = values.ravel()

    def _block(self, start: int) -> np.ndarray:
        people, width = len(self.sample), min(self.width, self.edges - start)
        return self.store[people * start : people * (start + width)].reshape(people, width)


@contextmanager
def gather(
    rows: Iterable[Sequence[np.ndarray]],
    shape: tuple[int, int, int],
    equation_size: int,
    room: MatrixBuffer,
) -> Iterator[Sequence[CohortMatrix]]:
    """The tables of a (people, tables, edges) array, from each person's (tables, edges) part.

    `equation_size` is how many numbers a fit holds for each edge.
    """
    people, tables, edges = shape
    widest = max(_EQUATION_VALUES // max(equation_size, 1), _LEAST_WIDTH)
    width = min(int(np.clip(_BLOCK_VALUES // (people * max(tables, 3)), *_BLOCK_WIDTHS)), widest)
    sampled = np.sort(
        np.random.default_rng(0).permutation(edges)[: min(sample_width(people), widest)]
    )
    with room.stores(tables, people * edges) as stores:
        affordable = room.for_blocks() / (_BYTES_PER_BLOCK_VALUE * people * max(tables, 3))
        width = int(min(width, max(affordable, _NARROWEST)))
        # Reading down the columns of rows whose length is a power of two keeps missing the cache.
        width -= 16 * (width % 128 == 0)
        matrices = [
            CohortMatrix(np.empty((people, len(sampled)), np.float32), edges, width, store)
            for store in stores
        ]
        batch_bytes = _BATCH_BYTES if isinstance(stores[0], SpillFile) else _CACHED_BYTES
        size = int(
            np.clip(min(batch_bytes, room.for_blocks() / 2) / (4 * tables * edges), 1, people)
        )
        for first, batch in _batches(rows, np.empty((tables, size, edges), np.float32)):
            for matrix, table in zip(matrices, batch, strict=True):
                matrix.sample[first : first + len(table)] = table.take(sampled, axis=1)
                for start in range(0, edges, width):
                    matrix.write(start, first, table[:, start : start + width])
        batch = table = np.empty(0)  # Free the batch before the blocks are fitted.
        yield matrices


def _batches(
    rows: Iterable[Sequence[np.ndarray]], batch: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Fill (tables, people, edges) `batch` again and again, and give its first person's number."""
    first = count = 0
    for person in rows:
        for table, row in zip(batch, person, strict=True):
            table[count] = row
        count += 1
        if count == batch.shape[1]:
            yield first, batch
            first, count = first + count, 0
    if count:
        yield first, batch[:, :count]
