"""Ties a patch to the command of `patch_cmds` that it was made from, so that the rule need not list it as well."""

import textwrap

from xlapatch.diffs.model import Patch
from xlapatch.system.text import decode


def prose_for(command: str) -> str:
    """Write the paragraphs of a patch's prose that quote its command."""
    lines = (f"> {line}".rstrip() for line in textwrap.dedent(command).strip().splitlines())
    return "This patch does what this command of patch_cmds does:\n\n" + "\n".join(lines) + "\n\n"


def is_made_from(patch: Patch, command: str) -> bool:
    return prose_for(command) in decode(patch.parts[0].prose, "replace").replace("\r\n", "\n")
