"""Hands the version's suffix from --repo_env to the BUILD files."""

def _stamp(context):
    variables = context.os.environ
    released = variables.get("ML_WHEEL_TYPE") == "release"
    suffix = variables.get("ML_WHEEL_VERSION_SUFFIX", "") if released else ".dev0+selfbuilt"
    context.file("BUILD", "")
    context.file("stamp.bzl", "SUFFIX = %r\n" % suffix)

stamp = repository_rule(_stamp, environ = ["ML_WHEEL_TYPE", "ML_WHEEL_VERSION_SUFFIX"])
