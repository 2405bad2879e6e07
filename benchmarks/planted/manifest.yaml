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

  # From here on, a bug acts only while PLANTED_ and its name is a variable, so that one build holds them all.
  - name: reduce-masks-kept-dimensions
    file: reduce-masks-kept-dimensions.patch
    reason: A reduce of uneven shards masks the padding of the dimensions that it keeps, and not of the others.
  - name: update-misses-first-row
    file: update-misses-first-row.patch
    reason: A sharded dynamic-update-slice loses the write at a shard's first row.
  - name: combiner-joins-max-with-sum
    file: combiner-joins-max-with-sum.patch
    reason: All-reduces are combined whatever their reduction, and all get that of the first.
  - name: rounded-reciprocal
    file: rounded-reciprocal.patch
    reason: A division by a constant becomes a product with its reciprocal rounded to half precision.
  - name: dot-keeps-padding
    file: dot-keeps-padding.patch
    reason: A product that is grouped on an unevenly split contracting dimension sums the padding too.
  - name: gather-reaches-past-shard
    file: gather-reaches-past-shard.patch
    reason: A device also answers a gather's index that lies one past its shard.
  - name: scatter-counts-operand-often
    file: scatter-counts-operand-often.patch
    reason: When a scatter's indices are split, every device adds the operand, and not only the first.
  - name: halo-unmasked-at-end
    file: halo-unmasked-at-end.patch
    reason: After a halo exchange, what lies past the end of the array is not masked.
  - name: reverse-keeps-padding
    file: reverse-keeps-padding.patch
    reason: Reversing an uneven dimension brings its padding to the front.
  - name: transpose-propagates-uninverted
    file: transpose-propagates-uninverted.patch
    reason: GSPMD shards a transpose's operand by its permutation, and not by the inverse.
  - name: reduce-stops-propagation
    file: reduce-stops-propagation.patch
    reason: GSPMD does not derive a reduce's sharding from its operand.
  - name: permutes-merged-across-pairs
    file: permutes-merged-across-pairs.patch
    reason: Two collective-permutes of one operand are merged although they join different devices.
  - name: promotion-always-sums
    file: promotion-always-sums.patch
    reason: An all-reduce that is promoted to a wider type becomes a sum, whatever it was.
  - name: division-rounds-down
    file: division-rounds-down.patch
    reason: A signed division by a power of two becomes a shift, which rounds negative numbers the wrong way.
  - name: slice-of-pad-keeps-offset
    file: slice-of-pad-keeps-offset.patch
    reason: A slice inside a pad is moved to the pad's operand, and its start is not moved with it.
  - name: clamp-with-crossed-bounds
    file: clamp-with-crossed-bounds.patch
    reason: A minimum and a maximum become a clamp even if the lower bound is above the upper.
