include: xla/hlo/transforms/expanders/optimization_barrier_expander.h
pass: xla::OptimizationBarrierExpander()
cases:
  - name: barriers on an array and on a tuple
    module: |
      HloModule scheduled, is_scheduled=true
      ENTRY main {
        x = f32[4] iota(), iota_dimension=0
        held = f32[4] opt-barrier(x)
        square = f32[4] multiply(held, held)
        pair = (f32[4], f32[4]) tuple(held, square)
        both = (f32[4], f32[4]) opt-barrier(pair)
        first = f32[4] get-tuple-element(both), index=0
        second = f32[4] get-tuple-element(both), index=1
        ROOT result = f32[4] subtract(first, second)
      }
    stock: {lacks: [opt-barrier, bitcast]}
    patched: {has: '(?s)( bitcast\(.*){3}', lacks: opt-barrier}
    numbers: same

  - name: a module with no schedule is left alone
    module: |
      HloModule unscheduled
      ENTRY main {
        x = f32[4] parameter(0)
        ROOT held = f32[4] opt-barrier(x)
      }
    stock: {lacks: [opt-barrier, bitcast]}
    patched: {lacks: [opt-barrier, bitcast]}
