"""What `status` prints: in a terminal, as Markdown, and as a page."""

import html.parser
import os
import pty
import shlex
import subprocess
import sys

import pytest
from series.awkward import LONG_NAME, A, start
from world import function, git, source, xlapatch


@pytest.fixture
def small(world):
    return start(world)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_table_fits_80_columns_and_ends_with_a_command_that_runs(small, monkeypatch):
    monkeypatch.chdir(small.fork)
    lines = xlapatch("status", code=1).out.splitlines()
    assert max(map(len, lines)) <= 80 and "\x1b" not in "".join(lines)
    assert lines[-1] == "Next: xlapatch status broken"
    detail = xlapatch(*shlex.split(lines[-1])[2:], code=1).out
    assert "patch |   int run_4 = Ours" in detail and "upstream |   int run_4 = Theirs" in detail


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(small, no_color, coloured):
    reader, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([sys.executable, "-m", "xlapatch", "status"], cwd=small.fork, env=environment, stdout=terminal)
    output = os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)
    assert b"conflict" in output and (b"\x1b[" in output) == coloured


def test_the_page_is_self_contained_and_shows_text_as_text(small):
    small.url = "https://user:secret@example.invalid/org/xla.git"
    small.save()
    small.run("status", "--html", "out/page.html", code=1)
    page = (small.root / "out/page.html").read_text()
    tags, shown = Page(page).tags, Page(page).text
    assert not [tag for tag, attrs in tags if tag in ("script", "link", "img") or "src" in attrs]
    assert ("a", {"href": f"https://example.invalid/org/xla/commit/{small.broke}"}) in tags
    assert "secret" not in page
    assert all(text in shown for text in ("<script>alert(1)</script>", "Ours</pre>```", "+  int stop_4 = Ours"))


def test_markdown_shows_text_as_text(small):
    markdown = small.run("status", "--markdown", code=1).out
    row = next(line for line in markdown.splitlines() if line.startswith("| `broken`"))
    assert row.replace("\\|", "").count("|") == 5
    assert not any(text in markdown for text in ("<script>", "[a](b)", "@someone", "\x1b"))
    assert "````\n  int run_4 = Ours</pre>```" in markdown


def every_form(world, name):
    """The text of one patch's report in a terminal, as Markdown and on the page, each as one line."""
    markdown = world.run("status", "--markdown", "--html", "page.html", code=None).out
    forms = (
        world.run("status", name, code=None).out,
        markdown.replace("\\", ""),
        Page((world.root / "page.html").read_text()).text,
    )
    return [" ".join(form.split()) for form in forms]


def new_file(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{path}\n"


class TestLongSeries:
    @pytest.fixture
    def world(self, world):
        world.start({"a.cc": source("Run", "Stop")})
        world.entries = [
            {"name": f"quiet-patch-{n}", "file": f"patches/{n}.patch", "reason": "A test."} for n in range(30)
        ]
        for n in range(30):
            world.file_of(n).write_text(new_file(f"new{n}"))
        world.patch("nearby", {"a.cc": ("stop_2 = Step2", "stop_2 = Ours")})
        world.patch("broken", {"a.cc": ("run_4 = Step4", "run_4 = Ours")})
        world.upstream("Change", {"a.cc": [("run_4 = Step4", "run_4 = Theirs"), ("stop_4 = Step4", "stop_4 = X")]})
        return world

    def test_what_needs_a_person_leads_and_the_rest_is_folded(self, world):
        short = world.run("status", code=1)
        assert short.out.index("broken") < short.out.index("nearby") < short.out.index("quiet-patch-0")
        assert len(short.out.splitlines()) < 28 and "quiet-patch-29" not in short.out
        assert "32 patches: 30 clean, 1 merged, 1 conflict" in short.text
        assert "does not mean merged upstream" in short.text
        assert "quiet-patch-29" in world.run("status", "--all", code=1).out
        markdown = world.run("status", "--markdown", code=1).out
        assert (
            markdown.index("`broken`") < markdown.index("<summary>30 clean patches") < markdown.index("quiet-patch-29")
        )

    def test_a_filter_chooses_the_patches_but_not_the_exit_status(self, world):
        shown = world.run("status", "--verdict", "clean,merged", code=1)
        assert "quiet-patch-29" in shown.out and "nearby" in shown.out and "broken" not in shown.out
        assert world.verdicts("--verdict", "conflict", "merged") == {"nearby": "merged", "broken": "conflict"}
        assert "No patch is partial." in world.run("status", "--verdict", "partial", code=1).out
        assert "The verdicts are clean," in world.run("status", "--verdict", "broken", code=2).err
        assert "takes no NAME" in world.run("status", "broken", "--verdict", "clean", code=2).err

    def test_the_page_has_a_filter_for_each_verdict_and_starts_with_what_needs_a_person(self, world):
        world.run("status", "--html", "page.html", code=1)
        page = Page((world.root / "page.html").read_text())
        buttons = {attrs["id"]: "checked" in attrs for tag, attrs in page.tags if tag == "input"}
        assert buttons == {"show-pressing": True} | {
            f"show-{it}": False for it in ("all", "conflict", "merged", "clean")
        }
        sections = [attrs for tag, attrs in page.tags if tag == "section"]
        assert len(sections) == 32 and [it["id"] for it in sections if "data-quiet" not in it] == ["patch-broken"]
        assert '#show-clean:checked ~ * [data-verdict]:not([data-verdict="clean"], :target)' in page.text


def test_no_name_is_broken_across_lines(world):
    method, name = "AVeryLongClassNameForACompilerPass::AnEvenLongerNameForOneOfItsMethods", LONG_NAME * 2
    world.start({A: source(function(method, *(f"int x{n} = Step{n}();" for n in range(9))))})
    world.patch(name[:64], {A: ("Step3", "Ours")})
    world.upstream("Change", {A: ("Step5", "Theirs")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    for command in (["status"], ["status", name[:64]], ["apply"]):
        words = [word.strip(":,") for word in world.run(*command).out.split()]
        assert method in words and name[:64] in words


def test_a_rebase_under_way_is_told_and_is_what_to_go_on_with(small):
    assert small.status()["rebase"] is None
    small.run("rebase", "--onto", "main", code=1)
    assert f"under way onto {small.tip_of_main[:10]}, stopped at broken" in small.run("status", code=1).text
    report = small.status()
    assert report["rebase"] == {"onto": small.tip_of_main, "stopped_at": "broken"}
    assert "broken" in xlapatch(*report["next"][1:], code=None).text


def test_a_rule_that_disagrees_is_a_warning_in_every_form(world):
    world.start({"a.cc": source("Run")}).patch("p", {"new": "x\n"})
    world.manifest.write_text(world.manifest.read_text().replace("xla:\n", "xla:\n  rule: absent.bzl\n"))
    assert "absent.bzl" in world.run("status").err and "absent.bzl" in str(world.status()["rule_warnings"])
    assert all("absent.bzl" in form for form in every_form(world, "p")[1:])


def test_a_conflict_hides_neither_the_other_files_nor_their_stale_names(world):
    world.start({"a.cc": source("Run"), "b.cc": source("Stop"), "c.cc": source("Walk"), "gone.h": "int Gone();\n"})
    include = ("namespace xla {", '#include "gone.h"\nnamespace xla {')
    world.patch("p", {"a.cc": ("Step4", "Ours"), "b.cc": ("Step4", "Ours"), "c.cc": include})
    commit = world.upstream("Change", {"a.cc": ("Step4", "Theirs"), "b.cc": ("Step5", "Theirs"), "gone.h": None})
    assert "1 stale name: gone.h 2 other files to read" in world.run("status", code=1).text
    git(world.xla, "checkout", "-q", "--detach", "main")
    forms = every_form(world, "p")
    for form in (*forms, world.run("apply", code=1).text):
        assert "adjacent lines in Stop" in form and f"gone.h was removed by {commit[:10]}" in form
    assert all("review b.cc" in form or "b.cc: review" in form for form in forms)
    [patch] = world.run("apply", "--json", code=1).json["patches"]
    assert patch["file_verdicts"] == {"a.cc": "conflict", "b.cc": "review", "c.cc": "review"}


def test_apply_warns_of_a_stale_name_that_was_accepted(world):
    world.start({"a.cc": source("Run"), "gone.h": "int Gone();\n"})
    world.patch("p", {"a.cc": ("namespace xla {", '#include "gone.h"\nnamespace xla {')})
    git(world.xla, "checkout", "-q", "--detach", world.upstream("Delete", {"gone.h": None}))
    assert "p will probably not build, because it still uses gone.h" in world.run("apply", "--accept-review").text


def test_a_suggestion_to_retire_comes_with_its_commit_and_what_differs(world):
    lines = "".join(f"  Guard{n}(input, {n});\n" for n in range(8))
    subject = "Guard every step of the run against overflow"
    world.start({"a.cc": source("Run")}).patch("p", {"a.cc": ("  int run_5", lines + "  int run_5")}, subject=subject)
    commit = world.upstream(
        f"PR #1: {subject}", {"a.cc": ("  int run_5", lines.replace(", 7", ", 700") + "  int run_5")}
    )
    assert "Probably taken by upstream" in world.run("status", code=1).text
    for form in every_form(world, "p"):
        assert all(text in form for text in ("rebase --keep", "did differently", "input, 700", commit[:10]))
    assert "--retire p" in world.run("status", "p", code=1).text
    git(world.xla, "checkout", "-q", "--detach", "main")
    refusal = world.run("apply", code=1).text
    assert "accepting this leaves it out" in refusal and "input, 700" in refusal


def test_a_revert_is_named_beside_the_commit_that_took_the_patch(world):
    world.start({"a.cc": source("Run")}).patch("p", {"a.cc": ("Step4", "Ours")})
    taken, reverted = (
        world.upstream("Take", {"a.cc": ("Step4", "Ours")}),
        world.upstream("Undo", {"a.cc": ("Ours", "Step4")}),
    )
    for form in every_form(world, "p"):
        assert f"Taken in{taken[:10]}" in form.replace("in ", "in").replace("`", "")
        assert f"Reverted in{reverted[:10]}" in form.replace("in ", "in").replace("`", "")
    git(world.xla, "checkout", "-q", "--detach", "main")
    assert f"reverted in {reverted[:10]}" in world.run("apply").text


def test_the_leftover_of_an_offer_is_called_that_and_its_path_stays_text(world):
    lines, other = "".join(f"  Guard{n}(input, {n});\n" for n in range(8)), "<b>.cc"
    subject = "Guard every step of the run against overflow"
    world.start({"a.cc": source("Run"), other: source("Stop")})
    world.patch("p", {"a.cc": ("  int run_5", lines + "  int run_5"), other: ("Step4", "Ours")}, subject=subject)
    world.upstream(f"PR #1: {subject}", {"a.cc": ("  int run_5", lines + "  int run_5")})
    assert all("What is left if the suggestion is accepted" in form for form in every_form(world, "p"))
    assert "its edits in &lt;b&gt;.cc" in world.run("status", "--markdown", code=1).out
