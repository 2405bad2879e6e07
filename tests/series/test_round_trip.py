"""A patch that goes to a branch and back loses nothing, and neither does a commit that goes to a patch and back."""

import random

import pytest
from diffs.test_mail import LINES, PEOPLE
from world import git, snapshot, source, write, xlapatch

from xlapatch.manifest.schema import NO_REASON

A, B = "xla/a.cc", "xla/b.cc"
BRANCH = "xlapatch/series"
DIFF = "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n"
MAIL = (
    "From: Ada <ada@invalid>\nDate: Mon, 3 Feb 2025 10:00:00 +0000\nSubject: [PATCH v2] Add\nBug: 77\n\n"
    "It was too smal.\n\nSigned-off-by: Ada <ada@invalid>\n---\nv2: A note.\n\n"
)


@pytest.fixture
def world(world):
    return world.start({A: source("Run"), B: source("Walk")})


def log(world, branch, form):
    return git(world.xla, "log", "-z", f"--format={form}", f"{world.base}..{branch}").decode().split("\0")[:-1]


def amend_in_editor(world, edit, *settings):
    git(world.xla, *settings, "-c", f"core.editor=sed -i.bak -e '{edit}'", "commit", "-qa", "--amend")


def prose_after(world, prose, change):
    world.raw_patch("p", prose + DIFF)
    world.run("apply", "--commit")
    change()
    world.run("sync", BRANCH)
    return world.file_of("p").read_text().removesuffix(DIFF)


def test_any_commits_come_back_with_their_authors_messages_and_trailers(world):
    chance = random.Random(0)
    git(world.xla, "switch", "-qc", "fork")
    for number in range(30):
        lines = [f"Change {number}", *chance.choices(["", *LINES], [20] + [1] * len(LINES), k=chance.randint(0, 6))]
        message = "\n".join(lines).rstrip() + chance.choice(["", "\n\nChange-Id: I1\nAcked-by: B <b@invalid>"])
        write(world.xla, {f"f{number}": "x\n"})
        git(world.xla, "add", "-A")
        author = "--author={} <{}>".format(*chance.choice(PEOPLE))
        git(world.xla, "commit", "-q", "--cleanup=verbatim", author, "-F-", stdin=f"{message}\n".encode())
    git(world.xla, "switch", "-q", "--detach", world.base)
    world.run("import", f"{world.base}..fork")
    world.run("apply", "--commit")

    for form in ("%an <%ae> %ai%n%B", "%(trailers:only)"):
        for before, after in zip(log(world, "fork", form), log(world, BRANCH, form), strict=True):
            assert after.rpartition("Xlapatch-Name: change-")[0].rstrip("\n") == before.rstrip("\n") or not before
    imported = snapshot(world.fork)
    git(world.xla, "rebase", "-q", "--force-rebase", world.base)
    world.run("sync", BRANCH)
    assert snapshot(world.fork) == imported

    prose = world.file_of("change-7").read_bytes().partition(b"\ndiff --git a/f7")[0]
    write(world.xla, {"f7": "y\n"})
    world.run("save", "change-7")
    assert world.file_of("change-7").read_bytes().startswith(prose)


@pytest.mark.parametrize(
    ("options", "old", "new"),
    [
        (["-m", "Add\n\nIt was too small.\n\nSigned-off-by: Ada <ada@invalid>"], "smal.", "small."),
        (["-m", "Make\n\nIt was too smal.\n\nSigned-off-by: Ada <ada@invalid>"], "] Add", "] Make"),
        (["--no-edit", "--signoff"], ">\n---", ">\nSigned-off-by: Test <test@invalid>\n---"),
        (["--no-edit", "--author", "Bo <bo@invalid>"], "From: Ada <ada@invalid>", "From: Bo <bo@invalid>"),
        (["--no-edit", "--date", "2025-02-04T10:00:00Z"], "Mon, 3 Feb", "Tue, 04 Feb"),
    ],
)
def test_an_amended_commit_changes_only_that_part_of_its_mail(world, options, old, new):
    assert prose_after(world, MAIL, lambda: git(world.xla, "commit", "-q", "--amend", *options)) == MAIL.replace(
        old, new
    )


@pytest.mark.parametrize(
    ("prose", "mark"),
    [
        ("# Old.\n# Hangs.\n\n", "#"),
        ("#12 Tiles\n\nIt was smal.\n\n# Why.\n\n", "#"),
        ("Smal\n\n; Why.\nsmal\n\n", ";"),
    ],
)
def test_lines_that_git_took_for_comments_stay(world, prose, mark):
    git(world.xla, "config", "core.commentChar", mark)
    assert prose_after(world, prose, lambda: amend_in_editor(world, "s/smal/small/")) == prose.replace("smal", "small")


@pytest.mark.parametrize("message", ["New words", "Title\n\n# One.\n\nXlapatch-Name: p"])
def test_such_lines_can_still_be_deleted_on_purpose(world, message):
    after = prose_after(
        world, "Title\n\n# One.\n# Two.\n\n", lambda: git(world.xla, "commit", "--amend", "-m", message)
    )
    assert after.strip() == message.removesuffix("\n\nXlapatch-Name: p")


def test_the_name_and_reason_that_stood_in_for_a_message_never_replace_prose(world):
    prose = "Title\n\nSee ticket 12.\n\n"
    release_1 = ("commit", "--amend", "-m", "p\n\nA test.\n\nXlapatch-Name: p")
    assert prose_after(world, prose, lambda: git(world.xla, *release_1)) == prose
    world.run("unapply")
    assert not prose_after(world, "", lambda: write(world.fork, {"manifest.yaml": ("A test.", "A better reason.")}))


@pytest.mark.parametrize(
    "prose", ["", f"{NO_REASON}\n\n", "TODO\n\n", f"From: A <a@invalid>\nSubject: {NO_REASON}\n\n"]
)
def test_a_placeholder_is_never_a_commits_subject(world, prose):
    git(world.xla, "config", "user.name", "Ada")
    git(world.xla, "config", "user.email", "ada@invalid")
    world.raw_patch("p", prose + DIFF, reason=NO_REASON)
    assert "has no words yet" in world.run("send", "p", code=1).text
    world.run("apply", "--commit")
    assert log(world, BRANCH, "%B") == ["p\n\nXlapatch-Name: p\n"]
    assert not world.run("sync", BRANCH, "--json").json["changed"]


def test_a_diffstat_follows_its_patch_and_is_left_alone_while_it_is_true(world):
    world.patch("p", {A: ("Step2", "One"), B: ("Step2", "Two")})
    write(world.fork, {"patches/p.patch": world.file_of("p").read_bytes().partition(b"-- \n")[0]})
    prose = world.file_of("p").read_text().partition("diff --git")[0]
    world.run("apply")
    write(world.xla, {A: ("One", "Three")})
    world.run("save", "p")
    assert world.file_of("p").read_text().startswith(prose)
    write(world.xla, {B: ("Two", "Step2")})
    world.run("save", "p", B)
    assert f"---\n {A} | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n\n" in world.file_of("p").read_text()
    xlapatch("lint", "--strict", "--manifest", world.manifest)
