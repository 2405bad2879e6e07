"""Moves a series to a new base.

A rebase that stops changes nothing but its scratch folder. Going on carries the whole series again from the start,
with the user's resolutions replayed on the merges that fail. So the manifest, a patch or an earlier resolution may
change between two stops, and only what depends on that is asked again.

Start reading at `move`. It has `decide` give each patch a result, and then writes the new series or a `stop`.
`session` holds the user's choices, `scratch` the files of each stop, and `resolutions` what the user made of them.
"""
