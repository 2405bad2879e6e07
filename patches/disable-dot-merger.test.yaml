include: xla/hlo/transforms/simplifiers/dot_merger.h
pass: xla::DotMerger(1 << 20)
cases:
  - name: two dots that share an operand
    module: |
      HloModule two_dots
      ENTRY main {
        x = f32[8,16] parameter(0)
        query = f32[16,4] parameter(1)
        key = f32[16,4] parameter(2)
        q = f32[8,4] dot(x, query), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        k = f32[8,4] dot(x, key), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT both = (f32[8,4], f32[8,4]) tuple(q, k)
      }
    stock: {has: 'f32\[8,8\]\S* dot\('}
    patched: {has: 'tuple\(%q, %k\)', lacks: concatenate}
