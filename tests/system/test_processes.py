import os
import sys

import pytest

from xlapatch.errors import Unavailable
from xlapatch.system import processes


def test_output_and_errors_arrive_by_line_with_the_status():
    lines = []
    assert processes.capture(["sh", "-c", "echo one; echo two >&2; printf three; exit 7"], lines.append) == (7, lines)
    assert lines == ["one", "two", "three"]


def test_a_time_limit_ends_the_children_too():
    reader, writer = os.pipe()
    assert processes.capture(["sh", "-c", "sleep 600 & sleep 600"], timeout=0.3, stdout=writer).code is None
    os.close(writer)
    assert os.read(reader, 1) == b""  # Only once every holder of the pipe has gone.
    os.close(reader)


def test_a_daemon_that_keeps_the_pipe_does_not_hold_the_run():
    start = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    lines = []
    assert processes.capture([sys.executable, "-c", start], lines.append).code == 0
    os.kill(int(lines[0]), 9)


def test_a_missing_program_is_named():
    with pytest.raises(Unavailable, match="cannot run no-such-program"):
        processes.capture(["no-such-program"])
