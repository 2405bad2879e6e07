# Alpa's modifications to XLA, written anew against the XLA that JAX 0.10.2 pins.
version: 1
xla:
  url: https://github.com/openxla/xla
  base: 5a9e73cbd92530cac2ac36f4736a774b2412afe2
  track: main
jax:
  url: https://github.com/jax-ml/jax
  ref: jax-v0.10.2
check:
  wheel: tf-nightly==2.22.0.dev20260615  # Its XLA headers are the base's.

profiles:
  - profiles/common.env
  - profiles/mlp.env
  - profiles/conv.env
  - profiles/transformer.env
  - profiles/moe.env
  - profiles/zero.env
  - profiles/alpa.env
  - profiles/debug-sharding.env

patches:
  - name: allow-shared-fusions
    file: patches/allow-shared-fusions.patch
    probe: allow-shared-fusions
    pass_test: patches/allow-shared-fusions.test.yaml
    kind: incompatible
    enabled: false
    reason: Alpa makes equal fusions share one computation, which the verifier rejects.
    caveat: >-
      XLA assumes that a fused computation has one caller. A module may come in
      with shared ones, since FlattenCallGraph then gives each fusion a copy.
      Sharing that a later pass makes crashes the CPU's code generator.

  - name: disable-dot-merger
    file: patches/disable-dot-merger.patch
    probe: disable-dot-merger
    pass_test: patches/disable-dot-merger.test.yaml
    breaks:
      - DotMergerTest.*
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
    pass_test: patches/disable-windowed-dot.test.yaml
    breaks:
      - All/SpmdPartitioningTest.Unroll*Einsum?HSWindowed*
      - All/SpmdPartitioningTest.BidirectionalEinsum?HSWindowed*
      - All/SpmdPartitioningTest.Einsum?HSWindowed*Partitioned*
      - All/SpmdPartitioningTest.EinsumRHSWindowed*Contracting/*
      - All/SpmdPartitioningTest.EinsumRHSWindowed*NoSharedSharding/*
      - All/SpmdPartitioningTest.EinsumRHSWindowed*Reduce1/*
      - All/SpmdPartitioningTest.EinsumWindowed*
      - All/SpmdPartitioningTest.WindowedEinsum[KPST]*
      - All/SpmdPartitioningTest.ChooseWindowedEinsum*
      - All/SpmdPartitioningTest.PartialWindowedEinsum/*
      - All/SpmdPartitioningTest.PartialWindowedEinsumUnroll*
      - DotHandlerTestInstantiation/*MaxWindowedEinsumIteration[EW]*
    kind: incompatible
    reason: Alpa's cost model assumes plain collectives, not a loop of collective-permutes.
    caveat: >-
      The flags that turn windowed einsum on stop working, and a dot that needed
      the loop to fit in memory no longer fits.
    alternative: Stock XLA leaves dots alone below --xla_gpu_threshold_for_windowed_einsum_mib, 100000 by default.

  - name: replicate-rng
    file: patches/replicate-rng.patch
    probe: replicate-rng
    pass_test: patches/replicate-rng.test.yaml
    kind: incompatible
    enabled: false
    reason: A replicated rng is drawn on one device and broadcast, which adds an all-reduce.
    caveat: >-
      Alpa later reverted its own version, because replicas disagreed. This one acts
      only on the GPUs of a single process, outside loops and branches. If a run
      fails on some GPUs and the program goes on, their replicas disagree in silence.
    alternative: jax.random needs no broadcast on stock XLA; only lax.rng_uniform is affected.

  - name: randomize-file-names
    file: patches/randomize-file-names.patch
    kind: improvement
    reason: Workers in containers that share a disk can pick the same temporary file name.

  - name: seed-rng-at-run-time
    file: patches/seed-rng-at-run-time.patch
    probe: seed-rng-at-run-time
    pass_test: patches/seed-rng-at-run-time.test.yaml
    breaks:
      - StatefulRngSpmdPartitionerTest.RngPartitionedConsumer
      - StatefulRngSpmdPartitionerTest.RngReplicatedConsumer
    kind: incompatible
    enabled: false
    conflicts: [replicate-rng]
    reason: Alpa's runtime sets the rng's seed for each run, and wants it to differ by partition.
    caveat: >-
      JAX cannot set that seed, so it is random, and lax.rng_uniform no longer
      repeats from run to run. With replicate-rng, replicas would disagree.
    alternative: jax.random takes its key as an argument.

  - name: partition-all-reduce
    file: patches/partition-all-reduce.patch
    probe: partition-all-reduce
    pass_test: patches/partition-all-reduce.test.yaml
    kind: incompatible
    enabled: false
    reason: Alpa times collectives with programs that hold a tiled all-reduce, which GSPMD refuses.
    caveat: >-
      For timing only. It adds up different parts of one array, so the numbers
      depend on how the array is sharded.
    alternative: jax.lax.psum inside shard_map. Stock XLA also takes a replicated all-reduce (4bfb5c82a4).

  - name: barrier-to-bitcast
    file: patches/barrier-to-bitcast.patch
    probe: barrier-to-bitcast
    pass_test: patches/barrier-to-bitcast.test.yaml
    kind: incompatible
    enabled: false
    reason: Alpa wants a mark left where an optimization barrier was.
    caveat: It acts only on a scheduled module, so on GPU and not on CPU.

  - name: gather-on-leading-dimension
    file: patches/gather-on-leading-dimension.patch
    probe: gather-on-leading-dimension
    pass_test: patches/gather-on-leading-dimension.test.yaml
    breaks: [
      "*.AllToAllAndPartialReplicateRHS/*", "*.BidirectionalEinsumRHSWindowedNonContractingNoSharedSharding/*",
      "*.BitcastConvertInputRankGreaterThanOutputRank/*", "*.BroadcastAsReplicate2/*", "*.Cholesky/*",
      "*.ChooseWindowedEinsumOverIncreasedMemUsageOption/*", "*.ConcatenateAlongBothDimensions/*",
      "*.ConvWithParallelDimAndNonParallelSpatialDimPartitioned/*", "*.Dot2DPartitionedBatchAndNonContracting/*",
      "*.Dot2DPartitionedBatchAndReshard/*", "*.Dot2DPartitionedBatchNonContractingAndContracting/*",
      "*.Dot2DPartitionedNonContractingAndContracting0/*", "*.Dot2DPartitionedNonContractingAndContracting2/*",
      "*.DotInputsAreIdentical/*", "*.DotNonContractingPartialMatchContractingMatch/*",
      "*.DotPartialNonContracting/*", "*.DusOfSliceWithoutEnzymeOpt/*",
      "*.DynamicUpdateSliceAlongPartitionedDimension/*", "*.DynamicUpdateSliceOfConstantOutOfRange/*",
      "*.DynamicUpdateSlicePartitionSliceAndNonSliceDims/*", "*.EinsumNonContractingDimPartitionOnTwoDims*",
      "*.EinsumRHSWindowedNonContractingNo*", "*.ElementwiseTest_SubgroupSharding_TileToReplicate/*",
      "*.GatherMergedIndexParallelAndOperandPassthrough/*", "*.GatherMergedOperandPassthroughAnd*",
      "*.GatherMergedTrivialSlicedOperandAndIndexPassthrough_PartialGrouping/*",
      "*.GatherParallelDimAndNonParallelDimPartitioned/*", "*.GatherParallelDimRedistributionIndices/*",
      "*.GatherParallelDimSwappedDimensions/*", "*.GatherPartitionedOnTrivialSliceDimsForceIndexParallel/*",
      "*.IndexPassthroughGatherPartitionedIndexVectorDim/*", "*.IndexPassthroughScatterPartitionedIndexVectorDim/*",
      "*.LargeEdgePadAlongCrossPartitionDimension/*",
      "*.MXCustomCall_ContractingNonContractingAndContractingNonContracting0/*",
      "*.MXCustomCall_NonContractingAndContracting/*", "*.OriginalValueWithTransposedShardingAnnotation/*",
      "*.OriginalValueWithTrivialShardingAnnotation/*", "*.PartialDusReplicate/*",
      "*.PartialReplicateToPartialReplicateReshard_AllReduce/*",
      "*.PartitionConvWithFeatureGroupCountAlignWithLHSPartial/*",
      "*.PartitionConvWithFeatureGroupCountAlignWithRHSPartial/*", "*.ReshapeWithReshard3/*",
      "*.ReshardBetweenPermutedMeshesWithReplicatedAxes*", "*.ScatterMergedIndexParallelAndOperandPassthrough/*",
      "*.ScatterMergedIndexParallelAndTrivialSlicedOperand/*",
      "*.ScatterMergedOperandPassthroughAndIndexPassthrough/*",
      "*.ScatterMergedOperandPassthroughAndTrivialSlicedOperand/*",
      "*.ScatterMergedTrivialSlicedOperandAndIndexPassthrough*", "*.ScatterParallelDimAndNonParallelDimPartitioned/*",
      "*.ScatterParallelDimSwappedDimensions/*", "*.ScatterPrefer*", "*.ScatterTrivialSlicedOperandPartial/*",
      "*.SortShardedOnSortDim_TwoOperands_FreeDimOfSize1/*", "*.TileToPartialReplicateReshard*",
      "*.TiledToPartiallyTiledTupleReduce/*", "*.TriangularSolve/*", "*.TupleReduceSubgroupManual/*",
      "*.UnrollEinsumRHSWindowedNonContractingNoSharedSharding/*",
    ]
    kind: revert
    enabled: false
    reason: Alpa measured a gather along a new leading dimension as faster than one along the sharded dimension.
    caveat: >-
      It adds a transpose to each such gather, and passes that look for a plain
      all-gather may miss it. The gain has not been measured on today's XLA.

  - name: unwrap-sharding-getters
    kind: incompatible
    reason: Alpa wanted spmd_output_sharding and spmd_parameters_shardings to return no tuple.
    retired:
      commit: 2eb02224f33cc7a74d5de921aca9eac25f581c86
      reason: Alpa now uses the stock getters.

  - name: reduce-scatter-without-spmd
    kind: incompatible
    reason: The reduce-scatter matcher ignored modules that did not set use_spmd_partitioning.
    retired:
      commit: b7afaeb1ec0ec014c00a84975c586976db3c6425
      reason: Upstream did it after JAX 0.7.0.
