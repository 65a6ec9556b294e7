import time

from guidejax.runtime.heartbeat import heartbeat
from guidejax.runtime.progress import progress


def test_long_work_prints_lines_to_a_pipe_and_quick_work_none(capsys, monkeypatch):
    with progress("Quick", 2) as advance:
        advance(1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("guidejax.runtime.heartbeat.LINE_SECONDS", 0.01)
    printed = ""
    with heartbeat(), progress("Training", 4) as advance, progress("Inner", None):
        advance(1)
        while " s. Training: 25% done." not in printed:
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert "Inner" not in printed
