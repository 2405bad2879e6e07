include: xla/service/spmd/stateful_rng_spmd_partitioner.h
pass: xla::spmd::StatefulRngSpmdPartitioner(4, 1)
partitions: 4
# The patch's other half, in the GPU compiler, only sets the attribute that the first case has.
link: xla/service/spmd/spmd_partitioner.cc
cases:
  - name: a module that the GPU compiler marked
    module: |
      HloModule marked, frontend_attributes={xlapatch_rng_in_step="true"}
      ENTRY main {
        low = f32[] constant(0), sharding={replicated}
        high = f32[] constant(1), sharding={replicated}
        ROOT noise = f32[4] rng(low, high), distribution=rng_uniform, sharding={replicated}
      }
    stock: {has: all-reduce}
    patched: {has: ' rng\(', lacks: all-reduce}

  - name: CPU replicas still agree
    module: |
      HloModule unmarked
      ENTRY main {
        low = f32[] constant(0), sharding={replicated}
        high = f32[] constant(1), sharding={replicated}
        ROOT noise = f32[4] rng(low, high), distribution=rng_uniform, sharding={replicated}
      }
    stock: {has: all-reduce, devices: agree}
    patched: {has: all-reduce, devices: agree}
