# Alpa's modifications to XLA, written anew against the XLA that JAX 0.10.2 pins.
version: 1
xla:
  url: https://github.com/openxla/xla
  base: 5a9e73cbd92530cac2ac36f4736a774b2412afe2
  track: main
jax:
  url: https://github.com/jax-ml/jax
  ref: jax-v0.10.2

patches:
  - name: allow-shared-fusions
    file: patches/allow-shared-fusions.patch
    probe: allow-shared-fusions
    kind: incompatible
    reason: Alpa makes equal fusions share one computation, which the verifier rejects.
    caveat: >-
      XLA's passes assume that a fused computation has one caller. One that edits
      a shared computation edits it for every fusion that calls it.

  - name: disable-dot-merger
    file: patches/disable-dot-merger.patch
    probe: disable-dot-merger
    kind: incompatible
    reason: Merging small dots changes the shardings that Alpa's tests expect.
    alternative: --xla_gpu_dot_merger_threshold_mb=0

  - name: relax-all-to-all-layout
    file: patches/relax-all-to-all-layout.patch
    kind: incompatible
    reason: >-
      The GPU all-to-all refused layouts that differ only by dimensions of size 1.
      Upstream now accepts most (cb9201ee11). What is left is a split dimension
      of size 1 behind a larger one.
    caveat: >-
      Probably never reached. Such a dimension splits only among one device, and
      XLA turns that all-to-all into a copy before it checks the layout.
    alternative: Alpa's own case, resharding with dimensions of size 1, compiles on stock XLA.

  - name: disable-windowed-dot
    file: patches/disable-windowed-dot.patch
    probe: disable-windowed-dot
    kind: incompatible
    reason: Alpa's cost model assumes plain collectives, not a loop of collective-permutes.
    caveat: >-
      The flags that turn windowed einsum on stop working, and a dot that needed
      the loop to fit in memory no longer fits.
    alternative: Stock XLA leaves dots alone below --xla_gpu_threshold_for_windowed_einsum_mib, 100000 by default.

  - name: replicate-rng
    file: patches/replicate-rng.patch
    probe: replicate-rng
    kind: incompatible
    reason: A replicated rng is drawn on one device and broadcast, which adds an all-reduce.
    caveat: >-
      Alpa later reverted its own version, because replicas disagreed. This one acts
      only on the GPUs of a single process, outside loops and branches.
    alternative: jax.random needs no broadcast on stock XLA; only lax.rng_uniform is affected.
