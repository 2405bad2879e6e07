load("@stamp//:stamp.bzl", "SUFFIX")

exports_files(["pack.py"])

genrule(
    name = "jax",
    srcs = ["pack.py"],
    outs = ["dist/jax-0.10.2%s-py3-none-any.whl" % SUFFIX],
    cmd = "python3 $< $@",
)
