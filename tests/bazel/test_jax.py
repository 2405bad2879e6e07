import pytest

from xlapatch.bazel.jax import MODULE, WORKSPACE_RULE, rule_file

BOTH = {"WORKSPACE": "", MODULE: 'bazel_dep(name = "xla")\n'}
OFF = "common --noenable_bzlmod\n"


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({}, [], MODULE),
        ({MODULE: 'bazel_dep(name = "other")\n'}, [], WORKSPACE_RULE),
        ({".bazelrc": OFF}, [], WORKSPACE_RULE),
        ({".bazelrc": "common \\\r\n  --enable_bzlmod=false\r\n"}, [], WORKSPACE_RULE),
        ({".bazelrc": f"# {OFF}test --noenable_bzlmod\ncommon:old --noenable_bzlmod\n"}, [], MODULE),
        ({".bazelrc": f"build --enable_bzlmod\n{OFF}"}, [], MODULE),
        ({".bazelrc": OFF}, ["--enable_bzlmod"], MODULE),
        ({".bazelrc": f"{OFF}build:a --config b\ncommon:b --config=a --enable_bzlmod\n"}, ["--config=a"], MODULE),
        (
            {".bazelrc": f"{OFF}try-import %workspace%/mine\n", "mine": "common --enable_bzlmod\nimport mine"},
            [],
            MODULE,
        ),
        (
            {".bazelrc": f"{OFF}import .jax_configure.bazelrc", ".jax_configure.bazelrc": "build --enable_bzlmod"},
            [],
            WORKSPACE_RULE,
        ),
    ],
)
def test_the_module_counts_only_where_bazel_would_take_xla_from_it(files, options, expected):
    data = {path: text.encode() for path, text in (BOTH | files).items()}
    assert rule_file(data.get, options) == expected
