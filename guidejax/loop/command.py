"""An outside program as the simulator."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from guidejax.errors import InputError
from guidejax.readers.targets import read_target
from guidejax.storage.files import FilePath

DAY = 86_400
SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}
LOG_TAIL = 300


class RunError(RuntimeError):
    """The program did not end well."""


class Command:
    """A program that reads one design from a file and writes its curve to another.

    It starts in the current folder, without a shell, and must exit with 0.

    Args:
        command: Text or a list of words. `{design}` becomes the path of a CSV file with a header
            and one row. `{curve}` becomes the path to write, in any form that `read_target` reads.
        timeout: The seconds after which a run, with all that it started, is killed.
        folder: Keeps each run's files and output, in a folder of its own. Otherwise they go.
        reading: Options of `read_target` for the curve, such as `x` and `y`.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        timeout: float = DAY,
        folder: FilePath | None = None,
        **reading: Any,
    ):
        self.words = _split(command) if isinstance(command, str) else list(map(str, command))
        if shell := SHELL_WORDS.intersection(self.words):
            raise InputError(
                f"The command is run without a shell, so {shell.pop()!r} would do nothing. "
                "Put those steps in a script, and give that as the command."
            )
        for slot, use in (("{design}", "read the design"), ("{curve}", "write the curve")):
            if not any(slot in word for word in self.words):
                raise InputError(f"The command needs {slot}, the file where it is to {use}.")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 365 * DAY):
            raise InputError(f"timeout must be a number of seconds up to a year, not {timeout!r}.")
        self.timeout, self.folder = timeout, None if folder is None else Path(folder).absolute()
        self.reading = {name: value for name, value in reading.items() if value is not None}

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for runs to belong in one journal."""
        meaning = {name: self.reading.get(name) for name in ("x", "y", "branch")}
        return {"command": shlex.join(self.words)} | meaning

    def __call__(self, design: pd.Series) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        with self._workplace() as place:
            source, answer, log = place / "design.csv", place / "curve.csv", place / "output.log"
            # A program reads this file, so its text goes in exactly as it is.
            design.to_frame().T.to_csv(source, index=False)
            words = [
                word.replace("{design}", str(source)).replace("{curve}", str(answer))
                for word in self.words
            ]
            fault = self._run(words, log) or ("" if answer.exists() else "wrote no curve")
            if fault:
                said = _tail(log)
                raise RunError(f"{words[0]} {fault}" + f", saying: {said}" * bool(said))
            read = read_target(answer, **self.reading)
        return read.curve if read.grid is None else (read.grid, read.curve)

    def _run(self, words: list[str], log: Path) -> str:
        """What went wrong, if anything did."""
        with (
            log.open("wb") as output,
            subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            ) as child,
        ):
            try:
                code = child.wait(self.timeout)
            except subprocess.TimeoutExpired:
                return f"was stopped at the time limit of {self.timeout:g} s"
            finally:
                if child.returncode is None:
                    _kill_tree(child.pid)
        return f"exited with {code}" if code else ""

    @contextmanager
    def _workplace(self) -> Iterator[Path]:
        if self.folder is None:
            with tempfile.TemporaryDirectory(prefix="guidejax-") as scratch:
                yield Path(scratch)
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            stamp = pd.Timestamp.now().strftime("%Y%m%d-%H%M%S-")
            yield Path(tempfile.mkdtemp(prefix=stamp, dir=self.folder))


def _split(text: str) -> list[str]:
    try:
        # On Windows a backslash belongs to a path, and escapes nothing.
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"Cannot read the command {text!r}: {error}.") from None


def _kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - LOG_TAIL, 0))
        return " ".join(file.read().decode(errors="replace").split())
