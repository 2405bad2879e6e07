include: xla/service/spmd/stateful_rng_spmd_partitioner.h
# The third argument is the threshold in MiB, so even this small dot is windowed.
pass: xla::spmd::StatefulRngSpmdPartitioner(4, 1, 0)
partitions: 4
cases:
  - name: a dot that needs its right operand gathered
    module: |
      HloModule windowed
      ENTRY main {
        x = f32[8,32] parameter(0), sharding={devices=[4,1]<=[4]}
        w = f32[32,64] parameter(1), sharding={devices=[1,4]<=[4]}
        ROOT y = f32[8,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
          sharding={devices=[4,1]<=[4]}
      }
    stock: {has: [' while\(', collective-permute]}
    patched: {has: all-gather, lacks: [' while\(', collective-permute]}
