include: xla/service/spmd/stateful_rng_spmd_partitioner.h
pass: xla::spmd::StatefulRngSpmdPartitioner(4, 1)
partitions: 4
cases:
  - name: a tiled all-reduce
    module: |
      HloModule tiled
      sum {
        a = f32[] parameter(0)
        b = f32[] parameter(1)
        ROOT total = f32[] add(a, b)
      }
      ENTRY main {
        x = f32[8] iota(), iota_dimension=0, sharding={devices=[4]<=[4]}
        ROOT reduced = f32[8] all-reduce(x), channel_id=1, replica_groups={{0,1,2,3}},
          use_global_device_ids=true, to_apply=sum, sharding={devices=[4]<=[4]}
      }
    stock: {error: manual partitioning}
    patched: {has: 'f32\[2\]\S* all-reduce\(', devices: agree}
