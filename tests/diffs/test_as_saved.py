"""Patches as people compress, mail, paste, cut off and edit them."""

import bz2
import email.message
import email.policy
import gzip
import lzma
import shutil
import subprocess

import pytest
from world import git, write

from xlapatch.carry.rebuild import rebuild
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Leniency
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import invisible_characters, parse_patch, read_patch, split_messages
from xlapatch.diffs.unwrap import decompressed, stored_as
from xlapatch.diffs.write import write_diff, write_file_diff
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.trees import File, FileChange, Overlay, writes_of

LONG = b'if (size <= 0) return Error("a group of replicas is empty, caf\xc3\xa9") + Because(size == 0);\n'
OLD = b"".join(b"int v%d = %d;\n" % (n, n) for n in range(1, 31))
NEW = OLD.replace(b"int v5 = 5;\n", b"int v5 = 50;\n" + LONG).replace(b"int v25 = 25;\n", b"")
BASE = {"xla/f.cc": OLD, "BUILD": b"top\n", "xla/BUILD": b"top\n"}


def diff_to(new, path="xla/f.cc"):
    return write_diff((FileChange(path, path, File(BASE[path]) if path in BASE else None, File(new)),))


def without_hashes(patch):
    return b"".join(line for line in patch.splitlines(keepends=True) if not line.startswith(b"index "))


PATCH = diff_to(NEW)


class Nothing:
    def get(self, path):
        return None

    def files_under(self, folder):
        return iter(())


def rebuilt(data, files=BASE):
    tree = Overlay(Nothing(), {path: File(content) for path, content in files.items()})
    patch = parse_patch(data, "p")
    return rebuild(strip_paths(patch, detect_strip(patch, tree)), [tree], lambda oid: None)


def result(data, files=BASE):
    """The files that the patch writes, or None if it does not fit."""
    found = rebuilt(data, files)
    return None if found.misfits else {path: file and file.data for path, file in writes_of(found.change).items()}


def mail(body=b"Why.\n---\n" + PATCH, encoding="quoted-printable", attached=(), subject="[PATCH] Check é"):
    message = email.message.EmailMessage()
    message["From"], message["Subject"] = "Zoë <z@invalid>", subject
    message.set_content(body.decode(), cte=encoding)
    for content, kind in attached:
        message.add_attachment(content, *kind.split("/"), filename="file")
    return message


def with_html_twin():
    message = mail()
    message.add_alternative(f"<pre>\n{PATCH.decode()}</pre>", subtype="html")
    return message


def each_line(prefix, text=PATCH):
    return b"".join(prefix + line for line in text.splitlines(keepends=True))


FLOWED = b"Subject: x\nContent-Type: text/plain; format=flowed\n\n"
PICTURE = (b"\x89PNG\n+not a change\n", "image/png")
SAVED = {
    "gzip": gzip.compress(PATCH),
    "bzip2": bz2.compress(PATCH),
    "xz": lzma.compress(PATCH),
    "lzma": lzma.compress(PATCH, lzma.FORMAT_ALONE),
    "gzip of UTF-16": gzip.compress(PATCH.decode().encode("utf-16")),
    "quoted-printable": bytes(mail()),
    "base64": bytes(mail(encoding="base64")),
    "an .eml file with CRLF": mail().as_bytes(policy=email.policy.SMTP),
    "base64 of CRLF": b"Content-Transfer-Encoding: BASE64\n\n"
    + email.base64mime.body_encode(PATCH.replace(b"\n", b"\r\n")).encode(),
    "beside its HTML twin": bytes(with_html_twin()),
    "attached beside a picture": bytes(mail(b"See below.", attached=[PICTURE, (PATCH, "application/octet-stream")])),
    "attached as gzip": bytes(mail(b"See below.", attached=[(gzip.compress(PATCH), "application/gzip")])),
    "flowed": FLOWED + PATCH.replace(b"\n ", b"\n  ").replace(b" replicas", b" \nreplicas"),
    "decoded, with its old header": b"Subject: x\nContent-Transfer-Encoding: quoted-printable\n\n" + PATCH,
    "prose that quotes such a header": b"A note.\nContent-Transfer-Encoding: base64\n\n" + PATCH,
    "indented": b"Try this:\n\n" + each_line(b"    ") + b"\nThanks.\n",
    "indented but for the first line": each_line(b"\t").lstrip(),
    "quoted twice, with CRLF": each_line(b"> > ").replace(b"\n", b"\r\n"),
    "below a quoted older version": each_line(b"> ", diff_to(b"other\n")) + PATCH,
    "padded by a terminal": PATCH.replace(b"\n", b"  \n"),
    "in a Markdown fence": b"```diff\n" + PATCH + b"```\n",
    "coloured": each_line(b"\x1b[1m").replace(b"\n", b"\x1b[m\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_patch_gives_the_same_result_however_it_was_saved(form):
    assert result(SAVED[form]) == {"xla/f.cc": NEW}
    assert Leniency.OTHER_RESULT not in rebuilt(SAVED[form]).leniencies


def test_each_mail_of_an_mbox_is_decoded_by_its_own_header_and_only_once():
    start = b"From a@invalid Mon Sep 17 00:00:00 2001\n"
    literal = diff_to(b"a =3D b\n", "new.txt")
    reply = mail(each_line(b"> "), "8bit", subject="Re: [PATCH 1/2] Check")
    mbox = b"".join(start + bytes(it) for it in (mail(), mail(literal, "8bit"), mail(literal, "base64"), reply))
    first, *others = split_messages(parse_patch(mbox, "p"))
    assert (origin_of(first).subject, origin_of(first).author) == ("Check é", "Zoë")
    assert [result(it.raw) for it in (first, *others)] == [{"xla/f.cc": NEW}, *[{"new.txt": b"a =3D b\n"}] * 2]


@pytest.mark.parametrize("sender", [b"(" * 5000, b": " * 5000], ids=["brackets", "colons"])
def test_a_sender_that_nests_without_end_does_not_hide_the_subject(sender):
    assert origin_of(parse_patch(b"From: %s\nSubject: Check\n\n" % sender + PATCH, "p")).subject == "Check"


def test_a_section_that_was_read_is_written_back_with_its_mode_and_the_function_of_each_hunk():
    old = b"int Run() {\n" + OLD.replace(b"int", b"  int") + b"}\n"
    written = write_diff((FileChange("f.cc", "f.cc", File(old), File(old.replace(b"= 9", b"= 90"))),))
    patch = strip_paths(parse_patch(written, "p"), 1)
    assert b"@@ Run\n" in written and write_file_diff(*patch.files) == written


def test_a_patch_that_adds_an_encoded_mail_or_colour_codes_keeps_them():
    content = bytes(mail()) + b"\x1b[1mdiff --git a/x b/x\x1b[m\n"
    assert result(diff_to(content, "kept.eml")) == {"kept.eml": content}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(PATCH)[:-9], "compressed with gzip, but is damaged or cut off"),
        (lzma.compress(PATCH)[:60], "compressed with xz, but is damaged or cut off"),
        (bytes(mail(encoding="base64"))[:-6], "base64 is damaged or cut off"),
        (b"PK\x03\x04....", "an archive"),
        (PATCH.replace(b" ", "\u00a0".encode()), "no-break spaces"),
        (PATCH.replace(b"\n ", "\n\u00a0".encode()), "no-break space"),
        (
            PATCH.replace(b"index ", "old mode 100644\nnew mode\u00a0100755\nindex ".encode()),
            "line has colour codes or a no",
        ),
        (PATCH.replace(b"index ", b"\x1b[1mindex "), "header line has colour codes"),
        (PATCH.decode().encode("utf-16-le"), "UTF-16 with no byte order mark"),
        (repr(PATCH).encode(), "line ends are written as"),
        (each_line(b"> ").replace(b"> @@ -2", b"Why this?\n> @@ -2"), "quoted, but this line of it is not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(data, cause):
    with pytest.raises(BadInput, match=cause):
        parse_patch(data, "p")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "lzma", "zst"])
def test_a_rewritten_patch_is_a_valid_file_of_its_name(suffix):
    program = {"gz": "gzip", "bz2": "bzip2", "zst": "zstd"}.get(suffix, suffix)
    if suffix == "zst" and not shutil.which(program):
        with pytest.raises(BadInput, match="zstd, which is not installed"):
            stored_as("p.patch.zst", PATCH)
        return
    stored = stored_as(f"p.patch.{suffix}", gzip.compress(PATCH, mtime=1))
    opened = {"gz": gzip, "bz2": bz2, "xz": lzma, "lzma": lzma}.get(suffix)
    assert (opened.decompress(stored) if opened else subprocess.check_output([program, "-d"], input=stored)) == PATCH
    assert stored_as(f"p.patch.{suffix}", stored) is stored
    assert stored_as("p.patch", stored) == decompressed(stored, "p") == PATCH


def test_the_limits_hold_for_what_a_small_file_unpacks_to(monkeypatch):
    monkeypatch.setattr(limits, "PATCH_BYTES", limits.MIB)
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        parse_patch(gzip.compress(PATCH + b"x" * limits.MIB), "p")
    monkeypatch.setattr(limits, "BINARY_FILE_BYTES", 1500)
    one, two = (diff_to(bytes(1000), name) for name in "ab")
    assert result(one) == {"a": bytes(1000)}
    with pytest.raises(BadInput, match="past the limit"):
        parse_patch(one + two, "p")


def test_the_limit_on_hunks_counts_those_of_every_file(monkeypatch):
    monkeypatch.setattr(limits, "PATCH_HUNKS", 2)
    assert result(PATCH)
    with pytest.raises(BadInput, match="limit of 2 hunks"):
        parse_patch(PATCH + diff_to(b"", "empty"), "p")


def outcome(data):
    try:
        return result(data)
    except BadInput:
        return None


def test_no_cut_gives_part_of_a_change_unless_it_falls_between_two_files():
    made = b"one\ntwo\nthree\n"
    second = diff_to(made, "new.txt")
    whole, first_alone = {"xla/f.cc": NEW, "new.txt": made}, {"xla/f.cc": NEW}
    for length in range(len(PATCH + second) - len(b"three\n")):
        cut, expected = (PATCH + second)[:length], first_alone if length in (len(PATCH) - 1, len(PATCH)) else None
        if not cut.endswith(b"new file mode 100644\n"):  # That is how an empty file is made by hand.
            assert outcome(cut) == expected, cut
    assert outcome(PATCH + second) == whole


def test_without_hashes_a_cut_inside_a_hunk_is_refused():
    patch = without_hashes(PATCH)
    between_hunks = patch.rindex(b"@@ -")
    for length in range(len(patch) - 1):
        assert length in (between_hunks - 1, between_hunks) or outcome(patch[:length]) is None, patch[:length]


def test_blank_context_that_an_editor_trimmed_from_the_end_is_no_cut():
    patch = b"--- a/f\n+++ b/f\n@@ -1,5 +1,5 @@\n a\n-b\n+B\n c\n"
    assert result(patch, {"f": b"a\nb\nc\n\n\nd\n"}) == {"f": b"a\nB\nc\n\n\nd\n"}
    assert result(patch, {"f": b"a\nb\nc\n"}) == {"f": b"a\nB\nc\n"}
    with pytest.raises(BadInput, match="cut off"):
        result(patch, {"f": b"a\nb\nc\n\nd\n"})


def test_a_mail_that_has_lost_its_last_files_or_its_diff_is_noticed():
    head = b"From 1 Mon Sep 17 00:00:00 2001\nSubject: [PATCH %d/2] x\n\n---\n a | 1 +\n %d files changed, 1 more\n\n"
    assert rebuilt(head % (1, 2) + PATCH).leniencies == {Leniency.FEWER_FILES}
    assert not rebuilt(head % (1, 2) + PATCH + b"-- \n2.39.5\n").leniencies
    with pytest.raises(BadInput, match="cut off in this mail"):
        parse_patch(head % (1, 1) + PATCH + head % (2, 1), "p")


@pytest.mark.parametrize("new", [NEW, OLD + LONG], ids=["in the middle", "at the end of the source"])
@pytest.mark.parametrize("rest", [b"return", b" return", b"+ Because"])
@pytest.mark.parametrize("ending", [b"", b"-- \n2.39.5\n"], ids=["unsigned", "signed"])
def test_a_wrapped_line_is_never_half_applied(new, rest, ending):
    patch = diff_to(new).replace(rest, b"\n" + rest) + ending
    assert outcome(patch) is None
    # With no hash, a rest that starts with + is just what a line added by hand looks like.
    assert rest.startswith(b"+") or outcome(without_hashes(patch)) is None


def test_prose_straight_after_an_added_line_is_taken_where_the_hash_proves_it():
    joined = diff_to(b"one\n", "new.txt") + b"The second patch.\n\n" + PATCH
    assert result(joined) == {"new.txt": b"one\n", "xla/f.cc": NEW}
    assert outcome(without_hashes(joined)) is None


def test_a_real_index_line_checks_the_result():
    edited, wanted = PATCH.replace(b"v5 = 50", b"v5 = 60"), {"xla/f.cc": NEW.replace(b"v5 = 50", b"v5 = 60")}
    with pytest.raises(BadInput, match="not the one that its `index` line names") as refusal:
        result(edited)
    right, wrong = File(wanted["xla/f.cc"]).oid, File(NEW).oid
    assert f"put {right} in place of {wrong}" in refusal.value.problems[0].hint
    assert result(edited.replace(wrong.encode(), right.encode())) == wanted
    assert result(edited.replace(File(OLD).oid.encode(), b"1234567")) == wanted
    signed = edited + b"-- \n2.39.5\n"
    assert (result(signed), rebuilt(signed).leniencies) == (wanted, {Leniency.OTHER_RESULT})


EPOCHS = [
    "\t1970-01-01 00:00:00.000000000 +0000",
    "\t1969-12-31 16:00:00 -0800",
    "\t1970-01-01 05:30:00",
    "  1970-01-01 01:00:00",
    "\tThu Jan  1 01:00:00 1970",
    "  Wed Dec 31 19:00:00 1969",
    "\t(nonexistent)",
]


@pytest.mark.parametrize("date", EPOCHS)
def test_a_date_of_1970_deletes_a_file_only_if_no_line_is_left(date):
    head = f"--- old/BUILD{date}\n+++ new/BUILD{date}\n".encode()
    assert result(head + b"@@ -1 +0,0 @@\n-top\n") == {"BUILD": None}
    assert result(head + b"@@ -1 +1 @@\n-top\n+other\n") == {"BUILD": b"other\n"}
    assert result(head.replace(b"BUILD", b"made") + b"@@ -0,0 +1 @@\n+x\n") == {"made": b"x\n"}


def test_a_file_with_a_real_date_is_emptied_and_kept():
    assert result(b"--- a/BUILD\n+++ b/BUILD\t2025-01-01 00:00:00\n@@ -1 +0,0 @@\n-top\n") == {"BUILD": b""}


@pytest.mark.parametrize("trees", [("xla.orig", "xla"), ("xla-1.0", "xla-1.1"), ("w/old", "w/new")], ids=" ".join)
@pytest.mark.parametrize(
    "change", [{"xla/n.h": b"n\n"}, {"site.bzl": b"n\n"}, {"d/e/n.h": b"n\n"}, {"BUILD": None}, {"BUILD": b"n\n"}]
)
def test_what_recursive_diff_wrote_lands_where_it_was_made(tmp_path, trees, change):
    for tree in trees:
        write(tmp_path / tree, BASE)
    write(tmp_path / trees[1], change)
    assert result(subprocess.run(["diff", "-ruN", *trees], cwd=tmp_path, capture_output=True).stdout) == change


@pytest.mark.parametrize(
    ("written", "path"),
    [
        ("xla/xla/n.h", "xla/n.h"),
        ("xla-1.2/site.bzl", "site.bzl"),
        ("fork/xla/n.h", "xla/n.h"),
        ("xla/n.h", "xla/n.h"),
        ("xla/sub/n.h", "xla/sub/n.h"),
        ("fresh/n.h", "fresh/n.h"),
    ],
)
def test_a_new_file_with_one_name_loses_only_a_folder_that_is_the_tree_itself(written, path):
    assert result(f"--- /dev/null\n+++ {written}\n@@ -0,0 +1 @@\n+x\n".encode()) == {path: b"x\n"}


def test_invisible_characters_get_a_warning_only_in_added_lines():
    patch = "--- a/f\n+++ b/f\n@@ -1,2 +1,4 @@\n a\u200b\n-b\u00a0\n+café → 名\n+if (a\u202e)\n+\u00a0c\n".encode()
    (warning,) = invisible_characters(parse_patch(patch, "p"))
    assert warning.where == "p:7" and "U+202E RIGHT-TO-LEFT OVERRIDE; 2 of" in warning.message
    assert not invisible_characters(parse_patch(PATCH, "p"))


def test_a_strict_reading_refuses_a_fault_but_no_format(tmp_path):
    write(tmp_path, {"mail.gz": gzip.compress(bytes(mail())), "crlf": PATCH.replace(b"\n", b"\r\n")})
    assert read_patch(tmp_path / "mail.gz", "p", strict=True).files
    with pytest.raises(BadInput, match="forgives nothing, and it has CRLF"):
        read_patch(tmp_path / "crlf", "p", strict=True)


@pytest.mark.parametrize("options", [["--attach"], ["--inline"], ["--color=always"]], ids=" ".join)
def test_what_git_writes_for_mail_or_a_terminal_is_applied(world, options):
    commit = world.start(BASE).commit_on(world.base, "Check", {"xla/f.cc": NEW})
    command = ["show"] if "--color=always" in options else ["format-patch", "-1", "--stdout"]
    assert result(git(world.xla, *command, *options, commit)) == {"xla/f.cc": NEW}


def test_a_compressed_patch_stays_compressed_through_save_and_rebase(world):
    world.start(BASE)
    path = world.fork / "patches" / "p.patch.gz"
    path.write_bytes(gzip.compress(PATCH))
    world.entries = [{"name": "p", "file": "patches/p.patch.gz", "reason": "A test."}]
    world.save()
    world.run("apply")
    write(world.xla, {"xla/f.cc": ("v15 = 15", "v15 = 150\u200b")})
    world.run("save", "p")
    assert b"+int v15 = 150" in gzip.decompress(path.read_bytes())
    world.upstream("Nearby", {"xla/f.cc": ("v3 = 3", "v3 = 30")})
    assert "U+200B ZERO WIDTH SPACE" in world.run("status").text
    world.run("rebase", "--onto", "main")
    assert b" int v3 = 30;" in gzip.decompress(path.read_bytes())


def test_a_strict_series_refuses_a_wrong_line_number_and_is_rebased_without_one(world):
    world.start(BASE).raw_patch("p", PATCH.replace(b"@@ -2,", b"@@ -3,"))
    world.manifest.write_text(world.manifest.read_text() + "strict: true\n")
    assert "away from their stated lines" in world.run("apply", code=2).text
    world.file_of("p").write_bytes(PATCH)
    world.upstream("Shift", {"xla/f.cc": b"// New.\n" + OLD})
    world.run("rebase", "--onto", "main")
    assert world.carried("xla/f.cc").encode() == b"// New.\n" + NEW
