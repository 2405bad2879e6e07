"""The baseline's figures beside the tested jaxlib's."""

from collections.abc import Callable, Iterator, Sequence

from xlapatch.report.output import count, paint, say
from xlapatch.suite.compare import NOISE, Pair, pairs
from xlapatch.suite.results import Measures, Outcome, Run

Row = tuple[str, str, str, str]

_FIGURES: dict[str, tuple[str, Callable[[Measures], float | None], Callable[[float], str]]] = {
    "count": ("collectives", lambda one: sum(kind.count for kind in one.collectives), "{:,}".format),
    "bytes": ("bytes in collectives", lambda one: sum(kind.bytes for kind in one.collectives), "{:,}".format),
    "peak_bytes": ("peak memory, bytes", lambda one: one.peak_bytes, "{:,}".format),
    "compile_seconds": ("compile time", lambda one: one.compile_seconds, "{:.2f} s".format),
    "step_seconds": ("step time", lambda one: one.step_seconds, lambda seconds: f"{seconds * 1000:.2f} ms"),
}


def show(baseline: Run, tested: Run) -> None:
    both = pairs(baseline, tested)
    measured = [(one.before.measures, one.after.measures) for one in both if one.before.measures and one.after.measures]
    changed = [pair for pair in both if pair.changed]
    print()
    print(paint(_line(("Against the baseline", "baseline", "tested", "change"), 0), "bold"))
    for pair in changed:
        _block(pair.after.name, list(_rows(pair)))
    if measured:
        _block(
            f"Sum over {count(len(measured), 'case')}", [row for name in _FIGURES for row in _figure(name, measured)]
        )
    say(f"{len(changed)} of {len(both)} changed. Times within a factor of {NOISE} count as noise.", indent=2)
    if failed := [pair.after.name for pair in both if pair.before.outcome == pair.after.outcome == Outcome.FAILED]:
        say(f"Failing on the baseline too: {', '.join(failed)}", indent=2, hang=2)


def _block(title: str, rows: Sequence[Row]) -> None:
    say(title, indent=2)
    for row in rows:
        print(_line(row, 4))


def _line(row: Row, indent: int) -> str:
    label, before, after, change = row
    return f"{' ' * indent + label:<40}{before:>14}{after:>14}{change:>10}".rstrip()


def _rows(pair: Pair) -> Iterator[Row]:
    before, after = pair.before, pair.after
    for name in pair.changed:
        if name == "outcome":
            yield name, before.outcome, after.outcome, ""
        elif before.probe and after.probe:
            yield "shows", before.probe.shows, after.probe.shows, ""
        elif before.measures and after.measures:
            sides = before.measures, after.measures
            yield from _collectives(*sides) if name == "collectives" else _figure(name, [sides])


def _collectives(*sides: Measures) -> Iterator[Row]:
    before, after = ({(one.kind, one.in_loop): (one.count, one.bytes) for one in side.collectives} for side in sides)
    for key in sorted({*before, *after}):
        label = key[0] + (" in a loop" if key[1] else "")
        for unit, old, new in zip(("", ", bytes"), before.get(key, (0, 0)), after.get(key, (0, 0)), strict=True):
            if old != new:
                yield label + unit, f"{old:,}", f"{new:,}", _change(old, new)


def _figure(name: str, measured: Sequence[tuple[Measures, Measures]]) -> Iterator[Row]:
    label, read, write = _FIGURES[name]
    if all(read(side) is not None for sides in measured for side in sides):
        old, new = (sum(read(one) or 0 for one in column) for column in zip(*measured, strict=True))
        yield label, write(old), write(new), _change(old, new)


def _change(old: float, new: float) -> str:
    return f"{new / old - 1:+.1%}" if old and old != new else ""
