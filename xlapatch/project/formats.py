"""Makes the files of an export: a quilt series, an mbox, and the Bazel rule that fetches and patches XLA.

Every patch has full context, because git and Bazel alike misplace a hunk without it.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.checksums import digest_in, spell
from xlapatch.bazel.starlark import workspace_root
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.branch import message_of
from xlapatch.diffs.mail import origin_of, quoted, write_mail
from xlapatch.diffs.model import Patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.repo import remote
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.series.rewrite import prose_of
from xlapatch.series.rule.compare import patcher_troubles
from xlapatch.system.secrets import public
from xlapatch.system.text import decode

SERIES_FILE = "series"
MBOX_FILE = "series.mbox"
JAX_FILE = "xla-patches.patch"
SNIPPET_FILE = "xla.bzl"
# For each rule: the arguments for XLA's name, the checksum and the patches, and the line that gives the strip level.
RULES = {
    "http_archive": ("name", "sha256", "patches", '    patch_args = ["-p1"],\n'),
    "tf_http_archive": ("name", "sha256", "patch_file", ""),
    "archive_override": ("module_name", "integrity", "patches", "    patch_strip = 1,\n"),
}
_HEAD = "# Written by `xlapatch export`. Copy this rule, or just its patches, to where you fetch XLA.\n"
_ADD_CHECKSUM = "# Add the archive's checksum, which Bazel prints when it first downloads it.\n"
_CHECKSUM = re.compile(r' *(?:sha256|integrity) = "(.*)",\n')


def numbered_patches(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    files = {}
    for number, outcome in enumerate(outcomes, 1):
        prose = prose_of(_patch_of(outcome), outcome.change)
        if not prose.strip():
            prose = outcome.entry.reason.encode(errors="replace") + b"\n\n"
        files[f"{number:04}-{outcome.entry.name}.patch"] = quoted(prose, is_mail=True) + write_diff(outcome.change)
    return files


def _patch_of(outcome: CarriedPatch) -> Patch:
    assert outcome.written  # Only a patch that changes something is exported.
    return outcome.written.patch


def quilt_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """Make the numbered patch files, and then the `series` file that lists them."""
    files = numbered_patches(outcomes)
    return files | {SERIES_FILE: "".join(f"{name}\n" for name in files).encode()}


def mbox_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """Make a mail of each patch. `git am` wants an author and a subject, which default to xlapatch and the reason."""
    mails = []
    for outcome in outcomes:
        patch = _patch_of(outcome)
        origin = origin_of(patch)
        if outcome.entry.lacks_reason:  # A placeholder is no subject.
            origin = message_of(outcome.entry, patch)
        if not origin.address:
            origin = replace(origin, author=origin.author or OWN_NAME, address=OWN_ADDRESS)
        origin = replace(origin, subject=origin.subject or outcome.entry.reason, name=outcome.entry.name)
        mails.append(write_mail(origin) + write_diff(outcome.change) + b"\n")
    return {MBOX_FILE: b"".join(mails)}


def check_for_bazel(outcomes: Sequence[CarriedPatch]) -> None:
    """Refuse the patches that Bazel's own patcher would get wrong."""
    hint = "Export with --format quilt, and have the rule apply it with GNU patch or git; or change the patch."
    problems = []
    for outcome in outcomes:
        for file in outcome.change:
            for trouble in patcher_troubles((file.old_path, file.new_path), list(filter(None, (file.old, file.new)))):
                problems.append(
                    Problem(f"Bazel's patcher {trouble}, as {outcome.entry.name} does", hint, file.new_path)
                )
    Refused.raise_for(problems)


def archive_of(url: str, commit: str) -> str:
    """Return the address of a commit's archive, in the form that GitHub and Gitea share."""
    project = remote.web_page(url) or url
    if re.match("https?://", url):
        project = public(url)
    return f"{project.rstrip('/').removesuffix('.git')}/archive/{commit}.tar.gz"


def snippet(rule: str, archive: str, labels: Sequence[str], digest: bytes) -> bytes:
    """Write the rule. It has no checksum if `digest` is empty."""
    name_key, checksum_key, list_key, strip = RULES[rule]
    project, _, file = archive.rpartition("/archive/")
    if len(digest) > 32:  # Only `integrity` takes a longer hash than SHA-256.
        checksum_key = "integrity"
    head, checksum = _HEAD + _ADD_CHECKSUM, ""
    if digest:
        head, checksum = _HEAD, f'    {checksum_key} = "{spell(digest, checksum_key)}",\n'
    elif rule == "tf_http_archive":  # It must be given a checksum, though an empty one will do.
        checksum = '    sha256 = "",\n'
    prefix = f"{project.rpartition('/')[2]}-{file.removesuffix('.tar.gz')}"
    listing = "".join(f"        {json.dumps(label)},\n" for label in labels)
    return (
        f'{head}{rule}(\n    {name_key} = "xla",\n{checksum}'
        f"    urls = {_addresses(rule, archive)},\n"
        f"    strip_prefix = {json.dumps(prefix)},\n"
        f"    {list_key} = [\n{listing}    ],\n{strip})\n"
    ).encode()


def _addresses(rule: str, archive: str) -> str:
    if rule != "tf_http_archive":
        return json.dumps([archive])
    if archive.startswith("https://"):
        return f"tf_mirror_urls({json.dumps(archive)})"
    # The rule wants two addresses, and a mirror's name in the first. Only an https address can be mirrored.
    return json.dumps([f"{archive}#mirror.tensorflow.org", archive])


def without_checksum(data: bytes) -> str:
    """Return a snippet's text as it is before the checksum that it asks for is added."""
    return _CHECKSUM.sub("", decode(data, "replace").replace("\r\n", "\n").replace(_ADD_CHECKSUM, ""))


def checksum_in(data: bytes, archive: str) -> bytes:
    """Read the checksum that an earlier snippet has for this very archive. It is empty if there is none."""
    text = decode(data, "replace").replace("\r\n", "\n")
    return digest_in("".join(_CHECKSUM.findall(text))) if json.dumps(archive) in text else b""


def package_for(folder: Path, given: str | None) -> str:
    """Return the label of the package that the patches will be in: by default, their folder's."""
    folder = folder.resolve()
    inside = folder.relative_to(workspace_root(folder / SNIPPET_FILE) or folder)
    package = given or "//" + "/".join(inside.parts)
    if not re.fullmatch(r"(@@?[\w.+~-]*)?//[\w./+-]*", package):
        raise BadInput(f"'{package}' is not the label of a package", "Pass --package, as in //third_party/xla.")
    return package
