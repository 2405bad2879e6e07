import json

import pytest
from world import xlapatch

from xlapatch.system import secrets


@pytest.fixture(autouse=True)
def _forgotten():
    yield
    secrets.learn([])


@pytest.mark.parametrize(
    "words",
    [
        ["--remote-cache", "https://bot:sesame-1@cache.invalid"],
        ["--remote_cache=grpcs://bot:p@ss/sesame-1@cache.invalid/a"],
        ["--remote_cache=https://sesame-1@cache.invalid"],
        ["--remote_cache=https://cache.invalid/?sesame-1"],
        ["--", "--action_env=LICENCE=sesame-1"],
        ["--repo_env", "LICENCE=sesame-1"],
        ["--bazel-option=--remote_header=authorization=Bearer sesame-1"],
        ["--api-key", "sesame-1"],
        ["--with", "build=--jobs 3 --remote_header='x-key=Bearer sesame-1' --backend cuda"],
        ["--with", "build=--action_env 'LICENCE=sesame-1"],
        ["--with", "build=--remote_header=authorization=Bearer sesame-1 --jobs 3"],
        ["--with=build=--action_env=LICENCE=sesame-1"],
    ],
    ids=" ".join,
)
def test_a_secret_of_the_command_line_is_hidden_wherever_it_is_repeated(words):
    secrets.learn(words)
    assert "sesame" not in secrets.hide(" ".join(words))
    assert "p@ss" not in secrets.hide(" ".join(words))
    assert secrets.hide("--backend cuda --jobs 3") == "--backend cuda --jobs 3"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("XLAPATCH_TOKEN", 'sesame"-é'),
        ("AWS_SECRET_ACCESS_KEY", 'sesame"-é'),
        ("PIP_INDEX_URL", 'https://me:sesame"-é@index.invalid'),
        ("LICENCE", 'sesame"-é'),
    ],
)
def test_a_secret_of_the_environment_is_hidden_alone_and_in_json(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    secrets.learn(["--action_env=LICENCE"])
    assert secrets.hide('Bad key sesame"-é.') == "Bad key <hidden>."
    assert json.loads(secrets.hide(json.dumps('sesame"-é'))) == "<hidden>"


def test_what_only_resembles_a_secret_stays(monkeypatch, tmp_path):
    variables = {"GIT_AUTHOR_NAME": "Janet Smithson", "TOKENIZERS_PARALLELISM": "disabled", "SSH_AUTH_SOCK": tmp_path}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    secrets.learn(["--google_default_credentials=true", "--author", "Somebody", "--action_env=CC=/bin/sh"])
    urls = "ssh://git@host/xla https://host:443/a@v1 https://host/@scope git@host:xla"
    text = f"Janet Smithson disabled {tmp_path} credentials=true Somebody /bin/sh {urls}"
    assert secrets.hide(text) == text


@pytest.mark.parametrize("user", ["me@", "me:p@ss@", "me:a/b@", ""])
def test_a_public_url_has_no_user_password_or_query(user):
    assert secrets.public(f"https://{user}host:8/a.patch?key=1") == "https://host:8/a.patch"


def test_neither_a_usage_error_nor_any_other_repeats_a_secret(world):
    assert xlapatch("lint", "--haeder=k=sesame", "--tokn", "sesame", code=2).err.endswith(": --haeder --tokn\n")
    assert "sesame" not in xlapatch("completion", "https://me:sesame@host", code=2).err
    result = xlapatch("lint", "--json", "--manifest", "a?token=sesame", code=2)
    assert "<hidden>" in result.out and "sesame" not in result.out + result.err
