include: xla/service/spmd/stateful_rng_spmd_partitioner.h
pass: xla::spmd::StatefulRngSpmdPartitioner(8, 1)
partitions: 8
cases:
  - name: columns to replicated
    module: |
      HloModule columns
      ENTRY main {
        x = s32[2,16] iota(), iota_dimension=1, sharding={devices=[1,8]<=[8]}
        row = s32[2,16] iota(), iota_dimension=0, sharding={devices=[1,8]<=[8]}
        mixed = s32[2,16] shift-left(x, row), sharding={devices=[1,8]<=[8]}
        ROOT whole = s32[2,16] copy(mixed), sharding={replicated}
      }
    stock: {has: 'all-gather\(.*dimensions=\{1\}', devices: agree}
    patched:
      has: ['s32\[8,2,2\]\S* all-gather\(.*dimensions=\{0\}', ' transpose\(']
      lacks: 'all-gather\(.*dimensions=\{1\}'
      devices: agree
    numbers: same

  - name: three dimensions, uneven, on devices out of order
    module: |
      HloModule uneven
      ENTRY main {
        count = s32[30] iota(), iota_dimension=0, sharding={replicated}
        x = s32[2,3,5] reshape(count), sharding={replicated}
        split = s32[2,3,5] negate(x), sharding={devices=[2,2,2]<=[2,2,2]T(2,0,1)}
        ROOT whole = s32[2,3,5] copy(split), sharding={replicated}
      }
    stock: {has: 'all-gather\(.*dimensions=\{2\}', devices: agree}
    patched: {lacks: 'all-gather\(.*dimensions=\{[12]\}', devices: agree}
    numbers: same
