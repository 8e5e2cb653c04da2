"""Finds and zeroes stale copies of rows in an SQLite file (sqlite.org/fileformat.html#b_tree_pages).

`secure_delete` zeroes a row where it lies when it is deleted. But when SQLite moves rows between pages, it leaves
their old bytes in the unused space of the page that they came from. Only `VACUUM` would remove those, and it stops
all writers for as long as it takes to copy the database.
"""

import os
import re
import struct
from collections.abc import Iterator

HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the kind of b-tree page, which its first byte says
# Other pages start with a page number. In a file of fewer pages, its first byte cannot be taken for a kind.
MAX_PAGES = min(HEADER_SIZES) << 24
READ_BYTES = 1 << 23  # a multiple of every page size


def pages_with(descriptor: int, pattern: re.Pattern[bytes]) -> list[int]:
    """The offsets of the pages in which the pattern, which is in lower case, occurs in any case."""
    size = _page_size(descriptor)
    offsets = set()
    for start in range(0, os.fstat(descriptor).st_size, READ_BYTES):
        data = os.pread(descriptor, READ_BYTES, start).lower()
        offsets |= {start + match.start() // size * size for match in pattern.finditer(data)}
    return sorted(offsets)


def zero_unused(descriptor: int, offset: int) -> bytes:
    """Returns the page as it then is. Nothing else may write to the file meanwhile, and its WAL must be empty."""
    size = _page_size(descriptor)
    page = os.pread(descriptor, size, offset)
    has_pointer_maps = any(os.pread(descriptor, 4, 52))  # with `auto_vacuum`, which we never set. They look alike
    is_plain = not has_pointer_maps and os.fstat(descriptor).st_size // size < MAX_PAGES
    if is_plain and len(page) == size and page[0] in HEADER_SIZES:
        ranges = list(_unused(page))
        if all(start <= end <= size for start, end in ranges):
            for start, end in ranges:
                os.pwrite(descriptor, bytes(end - start), offset + start)
    return os.pread(descriptor, size, offset)


def _unused(page: bytes) -> Iterator[tuple[int, int]]:
    """The gap between the cells' pointers and their contents, and the inside of each free block."""
    block, cells, contents = struct.unpack_from(">HHH", page, 1)
    yield HEADER_SIZES[page[0]] + 2 * cells, contents or len(page)
    while block:
        following, length = struct.unpack_from(">HH", page, block)
        yield block + 4, block + length
        block = following if following > block else 0  # they are in order


def _page_size(descriptor: int) -> int:
    size = int.from_bytes(os.pread(descriptor, 2, 16))
    return 65_536 if size == 1 else size
