load("@stamp//:stamp.bzl", "SUFFIX")

genrule(
    name = "compiler",
    srcs = ["@xla//xla/service:sources"],
    outs = ["compiler.so"],
    cmd = "c++ -shared -fPIC -o $@ $(SRCS)",
)

genrule(
    name = "jaxlib",
    srcs = [
        "//:pack.py",
        "compiler.so",
    ],
    outs = ["dist/jaxlib-0.10.2%s-py3-none-any.whl" % SUFFIX],
    cmd = "python3 $(location //:pack.py) $@ $(location compiler.so)",
)
