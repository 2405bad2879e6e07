"""The tree that a series is being carried onto, and where each of the series' files is in it."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from xlapatch.carry.route import Stop, Waypoint
from xlapatch.carry.similarity import similarity
from xlapatch.carry.trails import ALIKE, Trails
from xlapatch.diffs.scopes import last_word, scopes_named
from xlapatch.trees import Change, FileChange, Overlay, Tree, writes_of

_MOST_FILES_SEARCHED = 300
_SOURCES = (".cc", ".h", ".cu", ".c", ".inc")


class Landing:
    """`tree` is what lies at `position` on the route of `trails`. Without history, files stay at their paths."""

    def __init__(self, tree: Tree, trails: Trails | None, position: int | None = None) -> None:
        self.tree = Overlay(tree)
        self.trails = trails
        self._position = position
        self._placed: dict[str, str] = {}
        self._homes: dict[tuple[str, str], list[str]] = {}

    @classmethod
    def along(cls, trails: Trails, position: int) -> "Landing":
        return cls(Waypoint(trails.route, position), trails, position)

    def following(self, trails: Trails | None) -> "Landing":
        """The same tree, reached by another route: for a patch that has a base of its own."""
        other = Landing(self.tree.below, trails)
        other.tree, other._placed = self.tree, self._placed
        return other

    @property
    def position(self) -> int:
        return len(self.trails.route.steps) if self._position is None and self.trails else self._position or 0

    def accept(self, written: Change, carried: Change) -> None:
        """Add a patch, so that later ones land on top of it and find the files that it made or renamed."""
        self.tree.write(writes_of(carried))
        made = {file.new_path for file in carried if file.takes_new_path}
        for file in written:
            if file.takes_new_path:
                path = file.new_path if file.new_path in made else self.place_new(file).path
                if path in made:
                    self._placed[file.new_path] = path

    def find(self, path: str) -> Stop | None:
        """Where the file that the series knows as `path` is; None if upstream deleted it."""
        if path in self._placed or not self.trails:
            return Stop(0, self._placed.get(path, path), None)
        stop = self.trails.at(path, self.position)
        return stop if stop.blob else None

    def place_new(self, file: FileChange) -> Stop:
        """Where a new file belongs: where upstream has it already, or where the rest of its folder went."""
        here = Stop(0, file.new_path, None)
        if not self.trails or not file.new or not self.trails.route.steps or self.tree.get(file.new_path):
            return here
        route, (folder, name) = self.trails.route, posixpath.split(file.new_path)
        stop = self.trails.at(file.new_path, self.position)
        if stop.blob and not route.start_tree.blob(file.new_path):
            return stop if similarity(file.new.data, route.text(stop)) >= ALIKE else here
        if not folder or any(self.tree.below.files_under(folder)):
            return here
        siblings = (path for path in route.start_tree.files_under(folder) if posixpath.dirname(path) == folder)
        stops = [self.trails.at(path, self.position) for path in islice(siblings, 8)]
        folders = Counter(posixpath.dirname(stop.path) for stop in stops if stop.blob).most_common(1)
        return Stop(0, posixpath.join(folders[0][0], name), None, sure=False) if folders else here

    def homes_of(self, path: str, function: str) -> list[str]:
        """The other files that `function` may have moved to from `path`."""
        if (path, function) not in self._homes:
            self._homes[path, function] = list(self._search(path, 0, function))
        return self._homes[path, function]

    def _search(self, path: str, since: int, function: str) -> Iterator[str]:
        """A function has moved only if the commit that took it from one file gave it to another."""
        if not self.trails:
            return
        route = self.trails.route
        word = last_word(function).encode()

        def has(stop: Stop) -> bool:
            text = route.text(stop)
            return word in text and any(scopes_named(text, function, any_class=True))

        stops = [stop for stop in self.trails.of(path, since) if stop.position <= self.position]
        if has(stops[-1]):
            yield from [stops[-1].path] if since else []
            return
        before, after = next(((one, other) for one, other in reversed(list(pairwise(stops))) if has(one)), (None, None))
        if not before or not after:
            return
        kinds = _SOURCES if before.path.endswith(_SOURCES) else (posixpath.splitext(path)[1] or "BUILD",)
        others = [other for other in route.step_to(after.position).changes if other.endswith(kinds)]
        others.sort(key=lambda other: -len(posixpath.commonprefix([other, before.path])))
        versions = [
            (route.stop_at(other, after.position - 1), route.stop_at(other, after.position))
            for other in others[:_MOST_FILES_SEARCHED]
            if other not in (before.path, after.path)
        ]
        route.repo.want([new.blob.oid for _, new in versions if new.blob])
        for gainer in (new for old, new in versions if has(new) and not has(old)):
            # If a namesake left another file in the same commit, the one that arrived may be that.
            losers = (old for old, new in versions if not has(new) and has(old))
            score = similarity(route.text(before), route.text(gainer))
            if all(similarity(route.text(loser), route.text(gainer)) < score for loser in losers):
                yield from self._search(gainer.path, after.position, function)
