"""A commit's author and message come back from a mail exactly, and git reads the mail as xlapatch does."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from world import git

from xlapatch.diffs.mail import Origin, origin_of, reworded, write_mail
from xlapatch.diffs.read import parse_patch

DIFF = b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"
LINES = [
    *("", " ", "Words.", "  indented  twice ", "Zoë's ✓", "# hash", "a\r", "=?utf-8?q?x?=", "[PATCH] x", "[XLA:GPU] y"),
    *(
        "---",
        "--- ",
        "-- ",
        "> ---",
        "> > diff x",
        "diff --git a/f b/f",
        "--- a/f",
        "+++ b/f",
        "@@ -1 +1 @@",
        "-a",
        "+b",
    ),
    *("Index: f", "1c1", "Only in a: b", "Files a and b differ", " f | 2 +-", " 3 files changed, 1 insertion(+)"),
    *("From: Eve <eve@invalid>", "Subject: Other", "> Date: x", "From abc Mon Sep 17 00:00:00 2001", "word " * 40),
    *("Signed-off-by: A <a@invalid>", "Content-Transfer-Encoding: base64"),
]
PEOPLE = [
    ("Ada", "ada@invalid"),
    ("bumper[bot]", "1+bumper[bot]@invalid"),
    ('Lee, "Al" \\ (Jr.)', "a b@invalid"),
    ("Zoë  Ü", "zoë@invalid"),
    ("root", "root"),
]
messages = st.lists(st.sampled_from(LINES), min_size=1, max_size=6).map("\n".join).filter(str.strip)
origins = st.builds(
    lambda message, person, date: Origin(author=person[0], address=person[1], date=date).saying(message),
    messages,
    st.sampled_from(PEOPLE),
    st.sampled_from(["1700000000 +0000", "1700000001 -0730"]),
)


def read(prose):
    patch = parse_patch(prose + DIFF, "p")
    assert len(patch.files) == 1 and not patch.leniencies
    return origin_of(patch)


@given(messages)
def test_an_origin_holds_a_message_exactly(message):
    assert Origin().saying(message).message == message.strip()


@given(origins)
def test_a_mail_gives_back_any_author_date_and_message(origin):
    assert read(write_mail(origin)) == origin


@given(origins, origins)
def test_a_mail_that_is_reworded_keeps_its_other_headers_and_its_notes(old, new):
    notes = b"v2: Smaller.\n\n f | 2 +-\n 1 file changed\n\n"
    prose = write_mail(old).replace(b"\nSubject: [PATCH] ", b"\nBug: 77\nSubject: [PATCH v2 3/7] ", 1) + notes
    assert reworded(prose, old) == prose
    after = reworded(prose, new)
    assert read(after) == new
    assert b"\nBug: 77\nSubject: [PATCH v2 3/7] " in after and after.endswith(b"---\n" + notes)


@given(messages)
def test_plain_prose_can_be_reworded_to_any_message(message):
    assert read(reworded(b"Old.\n\nIndex: f\n", Origin().saying(message))).message == message.strip()


def test_the_line_ends_of_a_mail_are_no_part_of_its_message():
    assert read(b"Subject: T\r\n\r\nOne.\r\nTwo.\r\n---\r\n").message == "T\n\nOne.\nTwo."


def test_rewording_keeps_the_bytes_of_the_lines_that_did_not_change():
    prose = b"Subject: Tiles\n\nCaf\xe9 \nIt was too smal.\n\n---\n"
    message = read(prose).message.replace("smal", "small").replace(" \n", "\n")
    assert reworded(prose, Origin().saying(message)) == prose.replace(b"smal", b"small")


@pytest.mark.parametrize(
    "mail",
    [
        write_mail(Origin("[XLA] Zoë's tiles", "Why.\n\nAcked-by: B <b@invalid>", *PEOPLE[1], "1700000000 +0100")),
        b"From: <r@invalid>\nSubject: [PATCH] A long\n title\n\nFrom: Ada <ada@invalid>\n\nWhy.\n---\nv2\n---\n",
        b"From: A <a@invalid>\nSubject: T\nContent-Type: text/plain; charset=ISO-8859-1\n"
        b"Content-Transfer-Encoding: quoted-printable\n\nCaf=E9\n---\n",
        b"From: a@invalid (Ada)\nSubject: T\nContent-Type: text/plain; charset=ISO-8859-1\n\nCaf\xe9\n> --- a/f\n---\n",
    ],
)
def test_git_reads_a_mail_the_same_way(tmp_path, mail):
    info = git(tmp_path, "mailinfo", "-b", "-u", "message", "diff", stdin=mail + DIFF).decode()
    fields = dict(line.split(": ", 1) for line in info.strip().splitlines())
    body = (tmp_path / "message").read_text().strip()
    assert replace(read(mail), date="") == Origin(fields["Subject"], body, fields["Author"], fields["Email"])
