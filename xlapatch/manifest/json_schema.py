"""The manifest's format, for editors. `lint` checks more: files, duplicates and the order of `requires`."""

from typing import Any

from xlapatch.manifest import schema
from xlapatch.manifest.load import NAME_PATTERN
from xlapatch.manifest.sections import PROFILERS

_Schema = dict[str, Any]


def _text(description: str, **more: object) -> _Schema:
    # xlapatch reads every value as text, and an editor's YAML may take a hash for a number.
    return {"description": description, "type": ["string", "number", "null"], **more}


def _texts(description: str) -> _Schema:
    return {"description": description, "type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}


def _mapping(*required: str, **properties: _Schema) -> _Schema:
    kind = "object" if required else ["object", "null"]
    return {"type": kind, "properties": properties, "required": list(required), "additionalProperties": False}


def manifest_schema() -> _Schema:
    retired = _mapping(commit=_text("The upstream commit that made it needless."), reason=_text("Why."))
    entry = _mapping(
        "name",
        "reason",
        name=_text("Unique, whatever the case.", pattern=f"^{NAME_PATTERN}$"),
        file=_text("The patch file, relative to the manifest."),
        reason=_text("Why the patch exists."),
        kind={"description": "For readers only.", "enum": [*schema.KINDS, None]},
        strip={"description": "Leading folders to drop, as in patch -p.", "type": ["integer", "string", "null"]},
        enabled={"description": "--enable turns a disabled patch on for one run.", "type": ["boolean", "string"]},
        requires=_texts("Earlier patches that must be on with it."),
        conflicts=_texts("Patches that must be off while it is on."),
        caveat=_text("What it costs."),
        alternative=_text("How to get the same effect from stock XLA."),
        upstream=_text("A link to its pull request or commit."),
        probe=_text("A shipped probe's name, or FILE.py:FUNCTION."),
        pass_test=_text("The file of its pass test."),
        base=_text("The commit that this one patch is written against."),
        retired={"description": "It no longer applies.", "anyOf": [retired, {"type": ["string", "boolean"]}]},
    ) | {"anyOf": [{"required": ["file"]}, {"required": ["retired"]}]}
    top = _mapping(
        "version",
        "xla",
        version={"description": "The format.", "enum": [schema.VERSION, str(schema.VERSION)]},
        xla=_mapping(
            "base",
            base=_text("The commit that the patches are written against."),
            url=_text("Where to clone and fetch from.", default=schema.XLA_URL),
            track=_text("The branch that status compares with.", default=schema.TRACK),
        ),
        jax=_mapping(url=_text("Where to clone JAX from.", default=schema.JAX_URL), ref=_text("The JAX for the base.")),
        patches={"description": "In the order in which they apply.", "type": ["array", "null"], "items": entry},
        tests=_texts("Your own pytest files or folders."),
        profiles=_texts("Shell files that set XLA_FLAGS."),
        check=_mapping(wheel=_text("A TensorFlow wheel: NAME==VERSION, or a file.")),
        run=_mapping(
            profiler={"description": "The default of --profiler.", "enum": [*PROFILERS, False, None]},
            cache_variables=_texts("Environment variables that change what is compiled."),
        ),
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "xlapatch manifest", **top}
