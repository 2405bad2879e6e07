# Bugs for benchmarks/planted.py to plant, one at a time. Each patch holds added lines only.
version: 1
xla:
  url: https://github.com/openxla/xla
  base: 5a9e73cbd92530cac2ac36f4736a774b2412afe2
jax:
  ref: jax-v0.10.2
check:
  wheel: tf-nightly==2.22.0.dev20260615

patches:
  - name: unsharded-convolutions
    file: unsharded-convolutions.patch
    reason: GSPMD never gives a convolution a sharding.
  - name: unsharded-vectors
    file: unsharded-vectors.patch
    reason: GSPMD does not derive the sharding of an input vector from its users.
  - name: wrong-replica-groups
    file: wrong-replica-groups.patch
    reason: An all-reduce over part of the mesh joins the wrong devices, in groups of the right size.
  - name: dropped-reduction
    file: dropped-reduction.patch
    reason: A scalar is not summed over the devices.
  - name: needless-all-gather
    file: needless-all-gather.patch
    reason: Each tanh gathers its operand, and is computed whole on every device.
  - name: reversed-permute
    file: reversed-permute.patch
    reason: A collective-permute sends each piece the other way.
  - name: iota-from-zero
    file: iota-from-zero.patch
    reason: A sharded iota starts from 0 on every device.
  - name: unshared-rng-in-loops
    file: unshared-rng-in-loops.patch
    reason: Inside a loop, each device draws a replicated rng for itself.
  - name: combiner-swaps-results
    file: combiner-swaps-results.patch
    reason: Combining all-reduces exchanges two operands of one shape.
  - name: reversed-reduce-scatter
    file: reversed-reduce-scatter.patch
    reason: The GPU pipeline's reduce-scatter hands out the pieces in reverse.
