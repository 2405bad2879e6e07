"""The drift of flags in brief, for `status` and `rebase`."""

from xlapatch.carry.revisions import Revisions
from xlapatch.errors import XlapatchError
from xlapatch.series.load import Series


def drift_lines(series: Series, revisions: Revisions) -> tuple[str, ...]:
    """What the ground's target does to the listed profiles, in at most two lines."""
    if not series.manifest.profiles or not revisions.history or revisions.commit == revisions.history.base:
        return ()
    # Imported late, so that a series with no profiles does not wait for a shell's parser.
    from xlapatch.flags.audit import audit
    from xlapatch.profiles.find import listed_profiles

    profiles = listed_profiles(series.manifest)
    try:
        changes = audit(series, profiles, revisions.history.onto(revisions.history.base), revisions).changes
    except XlapatchError as error:
        return (f"The profiles' flags were not compared: {error.problems[0]}.",)
    groups = {
        "Upstream removes or breaks flags that the profiles set": [it for it in changes if it.needs_attention],
        "Upstream changes the default of, or deprecates": [it for it in changes if not it.needs_attention],
    }
    return tuple(f"{lead}: {', '.join(f'--{it.flag}' for it in found)}." for lead, found in groups.items() if found)
