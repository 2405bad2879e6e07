"""How alike two texts are, for telling a moved file or function from a new one."""

from functools import lru_cache

# Every XLA file shares its licence and much of its preamble, and a move rewrites includes and guards.
_BOILERPLATE = (b"#", b"//", b"namespace", b"using ", b"}", b"import ", b"from ", b"load(")


@lru_cache(maxsize=256)
def substance(data: bytes) -> frozenset[bytes]:
    """The lines that make a text what it is."""
    if data.startswith(b"/*"):
        data = data.partition(b"*/")[2]
    lines = frozenset(map(bytes.strip, data.splitlines()))
    return frozenset(line for line in lines if len(line) > 3 and not line.startswith(_BOILERPLATE)) or lines - {b""}


def similarity(one: bytes, other: bytes) -> float:
    """From 0, for no line in common, to 1."""
    left, right = substance(one), substance(other)
    return 2 * len(left & right) / (len(left) + len(right)) if left or right else 0


def kept(old: bytes, new: bytes) -> float:
    """The share of `old` that is still in `new`."""
    before = substance(old)
    return len(before & substance(new)) / len(before) if before else 1
