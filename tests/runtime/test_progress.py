import time

from guidejax.runtime.heartbeat import heartbeat
from guidejax.runtime.progress import progress


def test_long_work_prints_lines_to_a_pipe_and_quick_work_none(capsys, monkeypatch):
    with progress("Quick", 2) as advance:
        advance(1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("guidejax.runtime.heartbeat.LINE_SECONDS", 0.01)

    def wait_for(ending):
        printed = ""
        while f" s. {ending}\n" not in printed:
            time.sleep(0.01)
            printed += capsys.readouterr().err
        return printed

    with heartbeat(), progress("Running", 4) as advance:
        advance(1)
        with progress("Training", None), progress("Innermost", None):
            assert "Innermost" not in wait_for("Running: 25% done. Current step: Training.")
        advance(1)
        wait_for("Running: 50% done.")
