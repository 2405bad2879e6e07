"""Moves a series to a new base.

A rebase that stops changes nothing but its scratch folder. Going on carries the whole series again from the start,
with the user's resolutions replayed on the merges that fail. So the manifest, a patch or an earlier resolution may
change between two stops, and only what depends on that is asked again.

`request` takes a command to `move`, which decides each patch's fate and has `finish` write the new series. `session`
holds the user's choices, `scratch` the files of each stop, and `memory` the resolutions that outlive the rebase.
"""
