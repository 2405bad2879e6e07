"""Random sequences of git and xlapatch commands. No work is lost, and what xlapatch says of the checkout is true.

Every patch and every edit adds a line that is found nowhere else, so a search tells where each one is. For a longer
run, give other seeds: `SEEDS=100-300 pytest tests/checkout/test_random_sequences.py`.
"""

import os
import random
import re

import pytest
from world import git, snapshot, write

FIRST, LAST = map(int, os.environ.get("SEEDS", "0-3").split("-"))
STEPS = 30
FILES = ("a.cc", "b.cc", "c.cc")
LINES = 200


def marks(*texts):
    return {mark.decode() for text in texts for mark in re.findall(rb"\b(?:ours|mine|theirs)_\d+", text)}


def texts_in(folder):
    return [found[0] for found in snapshot(folder).values() if isinstance(found, tuple)]


class User:
    def __init__(self, world, seed):
        self.world, self.random, self.serial = world, random.Random(seed), 10
        self.places = {name: self.random.sample(range(20, LINES, 5), LINES // 5 - 4) for name in FILES}
        world.start({name: "".join(f"int line{n};\n" for n in range(LINES)) for name in FILES})
        world.patch("one", {"a.cc": [self.before(3, "ours_1"), self.before(12, "ours_2")]})
        world.patch("two", {"b.cc": self.before(3, "ours_3"), "new.cc": "int ours_4;\n"})
        git(world.xla, "switch", "-qc", "work")
        self.skipped = set()

    @staticmethod
    def before(line, mark):
        return (f"int line{line};", f"int {mark};\nint line{line};")

    def fresh(self, owner):
        self.serial += 1
        name = self.random.choice(FILES)
        return {name: self.before(self.places[name].pop(), f"{owner}_{self.serial}")}

    def git(self, *args):
        return git(self.world.xla, *args, check=False)

    def in_files(self):
        return marks(*texts_in(self.world.xla))

    def in_series(self):
        return marks(*(b"\n".join(re.findall(rb"(?m)^\+.*", it)) for it in texts_in(self.world.fork / "patches")))

    def commits(self):
        """The user's own commits that a branch or HEAD leads to."""
        return set(self.git("rev-list", "--all", "--committer=test@invalid").split())

    # What people do with an editor and with git.

    def edit(self):
        edit, made = self.fresh("mine"), self.world.xla / "new.cc"
        if made.exists() and self.random.random() < 0.15:
            edit = {made.name: made.read_text() + f"int mine_{self.serial};\n"}
        write(self.world.xla, edit)

    def create(self):
        self.serial += 1
        write(self.world.xla, {f"file{self.serial}.cc": f"int mine_{self.serial};\n"})

    def stage(self):
        self.git("add", self.random.choice((*FILES, ".")))

    def commit(self):
        if self.random.random() < 0.5:
            self.git("add", "-A")
        self.git("commit", "-qam", "Work")

    def stash(self):
        self.git("stash", *self.random.choice(([], ["-u"])))

    def pop(self):
        self.git("stash", "pop")
        self.give_up_on_conflicts()

    def reset(self):
        self.git(*self.random.choice(("reset --hard", "checkout -- a.cc", "checkout -- b.cc", "clean -fd")).split())

    def uncommit(self):
        self.git("reset", self.random.choice(("--soft", "--mixed", "--hard")), "HEAD~")

    def switch(self):
        self.serial += 1
        self.git("switch", *self.random.choice((["work"], ["xlapatch/series"], ["-c", f"topic{self.serial}"])))

    def pull(self):
        self.world.upstream("Theirs", self.fresh("theirs"))
        self.git("merge", "--autostash", "--no-edit", "main")
        self.give_up_on_conflicts()

    def give_up_on_conflicts(self):
        if self.git("ls-files", "--unmerged"):
            self.git("reset", "--hard")

    # What they do with xlapatch.

    def run(self, *words, locked=False):
        """Run a command, and check that it loses nothing. A refusal must change no file."""
        files, staged, commits = self.in_files(), marks(self.git("diff", "--cached", "-U0")), self.commits()
        lock, pending = self.world.xla / ".git/index.lock", self.world.xla / ".git/xlapatch/head.json"
        if locked:
            lock.touch()
        result = self.world.run(*words, "--json", code=None)
        lock.unlink(missing_ok=True)
        assert result.code in ((0, 1, 3) if locked else (0, 1)) and not pending.exists(), result.text
        assert files - self.in_series() <= self.in_files() and commits <= self.commits()
        assert staged <= marks(self.git("diff", "--cached", "-U0"))
        assert not result.code or files == self.in_files()
        return None if result.code else result.json

    def apply(self):
        options = self.random.choice(([], [], [], ["--commit"], ["--skip", "two"]))
        if self.run("apply", *options, locked=self.random.random() < 0.1):
            self.skipped = {"ours_3", "ours_4"} if "two" in options else set()
            assert self.in_series() - self.skipped <= self.in_files() | self.deleted()

    def deleted(self):
        """Lines of files that the user has deleted, which `apply` does not bring back."""
        return marks(
            *(
                self.git("show", b"HEAD:" + it)
                for it in self.git("diff", "HEAD", "--name-only", "--diff-filter=D").split()
            )
        )

    def unapply(self):
        before = self.status()
        done = self.run("unapply", locked=self.random.random() < 0.1)
        if done and before["state"] == "applied":
            assert not (self.in_series() - self.skipped) & self.in_files() - self.in_head()
        if done and done["patches"]:
            assert done["written"] or done["deleted"] or done["branch"] or not self.in_files() - self.in_head()

    def in_head(self):
        return marks(self.git("grep", "-h", "_", "HEAD"))

    def save(self):
        self.serial += 1
        series, edits = self.in_series(), self.in_files() - self.in_head() - self.in_series()
        if self.run("save", self.random.choice(("one", f"saved{self.serial}")), "--reason", "R"):
            assert self.in_series() == series | edits
            removed = (re.findall(rb"(?m)^-.*", it) for it in texts_in(self.world.fork / "patches"))
            assert not marks(*(line for lines in removed for line in lines)) & series

    def status(self):
        def everything():
            return snapshot(self.world.xla), snapshot(self.world.xla / ".git"), snapshot(self.world.fork)

        before = everything()
        said = self.world.status("--upstream", self.world.base)["checkout"]
        assert everything() == before
        files, series = self.in_files(), self.in_series() - self.skipped
        if said["state"] == "applied":
            assert series <= files and not said["edited"]
        if said["state"] == "not-applied":
            assert not series <= files
        if said["missing"]:
            assert not self.in_series() <= files
        for path in said["committed"]:
            assert marks(self.git("show", f"HEAD:{path}")) & self.in_series()
        return said


WEIGHTS = {"edit": 4, "apply": 4, "unapply": 2, "save": 2, "status": 3, "stash": 2, "pop": 2, "commit": 2}
ACTIONS = [*WEIGHTS, "create", "stage", "reset", "uncommit", "switch", "pull"]


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_no_work_is_lost_and_status_is_true(world, seed):
    user = User(world, seed)
    for action in ("apply", *user.random.choices(ACTIONS, [WEIGHTS.get(it, 1) for it in ACTIONS], k=STEPS), "status"):
        print(action, world.dirty())  # Shown when the test fails.
        getattr(user, action)()
