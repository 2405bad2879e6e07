"""Reads the sources that list patch files: a quilt series, or the Bazel rule that fetches XLA."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.values import Unknown
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.lint import has_git_prefixes
from xlapatch.project.importing.found import Found, Incoming, described
from xlapatch.series.rule.files import BazelRule, QuiltRule, Rule


def from_quilt(path: Path) -> Found:
    patches = _listed(QuiltRule(path, {}), "Delete `-p0` from its line.")
    notes = list(_odd_levels(patches)) if patches else [f"{path} names no patch."]
    return Found(f"the quilt series {path}", patches, notes=notes, rule=path)


def from_bazel(path: Path, *, has_base: bool) -> Found:
    """Read the rule that fetches XLA. One whose pin cannot be read will do if the base is known otherwise."""
    rule = BazelRule(Path(os.path.abspath(path)), {})
    pin = rule.editor.pin
    if not pin.revision and not has_base:
        hint = "Give the commit as --base; or as --jax-ref, if the rule takes it from JAX."
        raise BadInput(f"cannot tell which commit this {pin.rule} fetches", hint, rule.where)
    argument = "patch_strip = 1" if pin.rule.endswith("_override") or not pin.call.node else 'patch_args = ["-p1"]'
    patches = _listed(rule, f"Add `{argument}` to the rule.")
    notes = [f"Not imported: the edits that {name} makes." for name in pin.other_edits]
    unknown = (it.text for it in pin.patch_cmds if isinstance(it, Unknown))
    notes += [f"Not imported: any patch_cmds in `{text}`, which only Bazel can work out." for text in unknown]
    notes += _odd_levels(patches)
    commands = tuple(it for it in pin.patch_cmds if isinstance(it, str))
    return Found(f"the {pin.rule} at {pin.where}", patches, pin.revision or None, pin.url, notes, path, commands)


def _listed(rule: Rule, strip_hint: str) -> list[Incoming]:
    patches, problems = [], list[Problem]()
    for path, strip in dict(rule.patches).items():
        try:
            patch = read_patch(path, os.path.relpath(path))
        except BadInput as error:
            problems += error.problems
            continue
        if strip == 0 and has_git_prefixes(patch):
            message = f"the paths in {patch.source} start with a/ and b/, but its strip level here is 0"
            problems.append(Problem(message, strip_hint, rule.where))
        patches.append(replace(described(patch, path.name), strip=strip, listed_at=path))
    BadInput.raise_for(problems)
    return patches


def _odd_levels(patches: list[Incoming]) -> Iterator[str]:
    """Point out each git patch that loses more than git's prefixes, which is right only if it was made above XLA."""
    for it in patches:
        if it.strip and all(file.from_git for file in it.patch.files) and it.strip > detect_strip(it.patch):
            path = it.patch.files[0].path
            yield f"Check the strip level of {it.name}: -p{it.strip} makes {path} into {path.split('/', it.strip)[-1]}."
