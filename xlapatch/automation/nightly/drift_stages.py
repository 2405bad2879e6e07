"""The stages that choose the night's commits, and tell what upstream did to the series without building it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from xlapatch.automation.nightly import folder as names
from xlapatch.automation.nightly.night import NightPatch, Stage, StageState
from xlapatch.automation.nightly.stage_run import StageRun, not_carried, sentence
from xlapatch.automation.steps import Json
from xlapatch.carry.verdicts import Verdict
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.store import from_json


def _fetch(it: StageRun) -> Stage:
    found = it.chore("fetch", follows=it.night.follows, jax_ref=_jax_ref(it), wheel=it.options.wheel)
    xla, jax = from_json(CommitInfo, found["xla"]), from_json(CommitInfo, found["jax"]) if found["jax"] else None
    it.night = replace(it.night, xla=xla, jax=jax, wheel=found["wheel"], wheel_xla=xla if found["wheel"] else None)
    of_wheel = f", whose headers {found['wheel']} has" if found["wheel"] else ""
    and_jax = f", and JAX at {jax.commit[:10]}" if jax else ""
    return Stage(StageState.PASSED, f"XLA is at {xla.commit[:10]}{of_wheel}{and_jax}.")


def _jax_ref(it: StageRun) -> str | None:
    if it.options.jax_ref or it.night.follows == "base":
        return it.options.jax_ref or it.series.manifest.jax.ref
    # A quick build runs on a release of JAX, and has no use for its source.
    return None if it.night.follows == "wheel" and "build" not in it.night.expected else "HEAD"


def _status(it: StageRun) -> Stage:
    def lost(report: Json) -> str | None:
        is_doubtful = any(Verdict(patch["verdict"]).needs_attention for patch in report["patches"])
        return report["missing"][0] if report["missing"] and is_doubtful else None

    it.obtain(check_out=False)
    page, diff = it.folder / names.STATUS_PAGE, it.folder / names.REBASE_DIFF
    report = it.command("--upstream", it.commit, "--fetch", "--html", page, lost=lost)
    it.night = replace(it.night, patches=tuple(from_json(NightPatch, patch) for patch in report["patches"]))
    verdicts = Counter(patch.verdict for patch in it.night.patches)
    summary = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict]) or "No patches"
    findings = [line for patch in it.night.patches for line in _doubts(patch)]
    diff.unlink(missing_ok=True)
    if any(verdict.fails for verdict in verdicts):
        return Stage(StageState.FAILED, f"{summary}.", tuple(findings))
    jax = it.night.jax.commit if it.night.jax and it.night.follows == "jax" else None
    rebased = it.chore(
        "rebase_diff",
        onto=it.commit,
        jax_ref=jax,
        wheel=it.night.wheel if it.night.wheel_xla == it.night.xla else None,
        out=diff,
    )
    findings += [f"After {names.REBASE_DIFF}, this is left to do: {sentence(left)}" for left in rebased["left"]]
    state = StageState.ATTENTION if any(verdict.needs_attention for verdict in verdicts) else StageState.PASSED
    return Stage(state, f"{summary}.", tuple(findings))


def _doubts(patch: NightPatch) -> Iterator[str]:
    """Say what a person must know of a patch before committing the night's diff, which takes every doubtful result."""
    if patch.suggestion:
        yield f"{patch.name}: upstream seems to have taken it, so {names.REBASE_DIFF} retires it. Check that first."
    for stale in patch.stale_names:
        instead = f" Upstream has {stale.replacement} instead." if stale.replacement else ""
        yield f"{patch.name}: {stale.path} uses {stale.name}, which is gone.{instead}"


def _flags(it: StageRun) -> Stage:
    if not it.series.manifest.profiles and not it.options.more.get("flags"):
        return Stage(StageState.NOT_RUN, "The manifest lists no profiles.")
    it.obtain(check_out=False)
    report = it.command("--upstream", it.commit, "--fetch")
    found = [(f"--{change['flag']} {change['summary']}", change) for change in report["changes"]]
    found += [(one["message"], one) for profile in report["profiles"] for one in profile["findings"]]
    findings = (text + (f" ({one['commit'][:10]})" if one["commit"] else "") + "." for text, one in found)
    state = StageState.ATTENTION if report["needs_attention"] else StageState.PASSED
    return Stage(state, report["summary"], tuple(dict.fromkeys(findings)))


def _apply(it: StageRun) -> Stage:
    it.obtain(check_out=True, with_jax=True)
    jax = ["--jax", str(it.work.jax)] if it.night.jax else []
    report = it.command("--accept-review", *jax)
    if not report["applied"]:
        return not_carried(report)
    carried = [patch["name"] for patch in report["patches"] if Verdict(patch["verdict"]).carries]
    theirs = sum(name.startswith(JAX_PREFIX) for name in carried)
    on_jax = f", on {theirs} of JAX's" if theirs else ""
    return Stage(StageState.PASSED, f"Patches applied: {len(carried) - theirs}{on_jax}.")


def _check(it: StageRun) -> Stage:
    it.obtain(check_out=True)
    # A nightly that suits the base has long been left behind by upstream, so the one of tonight's commit is used.
    dated = re.fullmatch(r"(.+nightly.*)==.+\.dev\d{8}", it.series.manifest.check.wheel or "")
    wheel = ["--wheel", dated[1]] if dated and not it.commit.startswith(it.night.base) else []
    if it.night.wheel and it.night.wheel_xla == it.night.xla:
        wheel = ["--wheel", it.night.wheel]
    report = it.command("--accept-review", *wheel)
    if "files" not in report:
        return not_carried(report)
    files = sorted((one for one in report["files"] if one["why"]), key=lambda one: one["answer"] != "fails")
    findings = []
    for one in files:
        findings.append(f"{one['patch'] or ', '.join(one['patches'])}: {one['path']} {one['answer']}: {one['why']}.")
    for one in report["pass_tests"]:
        if one["why"]:
            findings.append(f"{one['patch']}: pass test {one['answer']}: {one['why']}.")
    error = next((one["error"] for one in files if one["answer"] == "fails"), "")
    state = {0: StageState.PASSED, 1: StageState.FAILED}.get(report["exit"], StageState.PARTIAL)
    return Stage(state, report["summary"], tuple(findings), error)


RUNNERS = {"fetch": _fetch, "status": _status, "flags": _flags, "apply": _apply, "check": _check}
