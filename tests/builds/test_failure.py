from xlapatch.builds.failure import explain
from xlapatch.system.folder import FolderTree


def test_bazels_error_keeps_its_own_traceback_and_not_that_of_build_py(tmp_path):
    bazels = ["ERROR: cannot fetch 'rules':", "   Traceback (most recent call last):", '\tFile "repo.bzl", line 7']
    log = ["Loading:", *bazels, "Traceback (most recent call last):", '  File "build/build.py", line 8, in <module>']
    assert explain("failed", log, tmp_path, FolderTree(tmp_path), ()).text.splitlines() == bazels
