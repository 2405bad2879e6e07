"""The quick build: a PJRT plugin of the patched functions and a TensorFlow wheel, which stock JAX loads.

The wheel's libraries hold all of XLA, and call their own functions through the dynamic loader. A plugin that depends
on them comes first in the loader's search, so each function that it exports is called in place of the wheel's.

`plan` chooses the wheel (`wheel_choice`) and the JAX (`jax_release`), and sorts the changed files from their source
alone (`triage`). `build` makes an object of each file with and without the series, `replacement` compares the two and
proves that the wheel will call what changed, and `link` makes the plugin.
`environment` installs it, and `guest` loads it into JAX.
"""
