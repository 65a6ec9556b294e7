"""An outside program as the simulator."""

import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.loop.machine import MachineError, require_room
from guidejax.loop.outputs import named_responses, titled
from guidejax.loop.processes import command_line, kill_marked
from guidejax.readers.curves import curve_in
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.table import Column
from guidejax.storage.files import FilePath, new_folder

DAY = 86_400
SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}
LOG_TAIL = 300  # So many bytes from the end of a failed program's output are quoted.


class RunError(RuntimeError):
    """The program did not end well."""


class Command:
    """A program that reads one design from a file and writes its responses to another.

    It starts in the current folder, without a shell, and must exit with 0.

    Args:
        command: Text or a list of words. `{design}` becomes the path of a CSV file with a header
            and one row. `{curve}` becomes the path to write, as a table of x and y, or of y alone.
        outputs: The names of several responses, or of a lone number, each a column of that table.
            A number fills one cell of its column or all alike, or stands above the table, as in
            `mass = 95`. A curve's cells are empty at an x where it has no point.
        timeout: The seconds after which a run, with all that it started, is killed.
        folder: Keeps each run's files and output, in a folder of its own. Otherwise they go.
        x, y, branch, options: How to read the curve, as for `read_dataset`.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        outputs: str | Sequence[str] | None = None,
        timeout: float = DAY,
        folder: FilePath | None = None,
        x: Column | None = None,
        y: Column | None = None,
        branch: str | None = None,
        **options: Unpack[FileOptions],
    ):
        self.words = _split(command) if isinstance(command, str) else list(map(str, command))
        if unknown := options.keys() - FileOptions.__optional_keys__:
            raise InputError(f"Command has no option {unknown.pop()!r}.")
        for slot, use in (("{design}", "read the design"), ("{curve}", "write the curve")):
            if not any(slot in word for word in self.words):
                raise InputError(f"The command needs {slot}, the file where it is to {use}.")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 365 * DAY):
            raise InputError(f"timeout must be a number of seconds up to a year, not {timeout!r}.")
        if outputs is not None and y is not None:
            raise InputError("outputs takes the place of y. Give one of them.")
        names = outputs.split(",") if isinstance(outputs, str) else outputs or ()
        self.outputs = [str(name).strip() for name in names]
        self.timeout, self.folder = timeout, None if folder is None else Path(folder).absolute()
        self.axes, self.branch, self.options = (x, y), branch, options
        self._mark = secrets.token_hex(8)
        self._sent_from: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker elsewhere is told the current folder, in which the command's paths start."""
        return vars(self) | {"_sent_from": self._sent_from or os.getcwd()}

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for runs to belong in one journal."""
        x, y = self.axes
        return {"command": shlex.join(self.words), "x": x, "y": y, "branch": self.branch}

    @property
    def files(self) -> list[Path]:
        """The program and the files that the command names, such as its script."""
        words = shutil.which(self.words[0]) or self.words[0], *self.words[1:]
        return [Path(word) for word in words if os.path.isfile(word)]

    def stop(self) -> None:
        """Kill the runs that are under way on this machine, in whichever process."""
        kill_marked(lambda environment: self._mark in environment.values())

    def __call__(self, design: pd.Series) -> tuple[pd.Series, ...] | np.ndarray | dict[str, Any]:
        try:
            with self._run_folder() as folder:
                table = read_table(self._solve(design, folder), **self.options)
        except OSError as error:  # The program's own errors come as its exit code.
            raise MachineError(f"{self.words[0]} could not be run: {error}") from error
        if self.outputs:
            return named_responses(table, self.outputs, self.axes[0], self.branch)
        if len(table.names) == 1:
            return table.numbers(0)
        curve, columns = curve_in(table, *self.axes, self.branch)
        return titled(curve, table, columns)

    def _solve(self, design: pd.Series, folder: Path) -> Path:
        """Run the program on the design, and return the file that it wrote."""
        source, answer, log = folder / "design.csv", folder / "curve.csv", folder / "output.log"
        # A program reads this file, so its text goes in exactly as it is.
        design.to_frame().T.to_csv(source, index=False)
        words = [
            word.replace("{design}", str(source)).replace("{curve}", str(answer))
            for word in self.words
        ]
        fault = self._run(words, log, answer)
        # A program that does not check its writes ends well on a full disk, with its curve cut off.
        if fault or not _tail(answer).endswith("\n"):
            require_room(folder)
        if fault:
            output = " ".join(_tail(log).split())
            raise RunError(f"{words[0]} {fault}" + (f", saying: {output}" if output else ""))
        return answer

    def _run(self, words: list[str], log: Path, answer: Path) -> str:
        """Run the program, and return any fault in words. A failure leaves no process."""
        # The variable's name marks this run, and its value all runs of this command.
        name = f"GUIDEJAX_RUN_{secrets.token_hex(8).upper()}"
        is_shared = self._sent_from is not None and os.path.isdir(self._sent_from)
        with (
            log.open("wb") as output,
            subprocess.Popen(
                command_line(words),
                cwd=self._sent_from if is_shared else None,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {name: self._mark},
            ) as child,
        ):
            fault = f"was stopped at the time limit of {self.timeout:g} s"
            try:
                with suppress(subprocess.TimeoutExpired):
                    code = child.wait(self.timeout)
                    fault = "" if answer.is_file() else "wrote no curve"
                    fault = f"exited with {code}" if code else fault
            finally:
                if fault:
                    root = child.pid if child.returncode is None else None
                    kill_marked(lambda environment: name in environment, root)
        return fault

    @contextmanager
    def _run_folder(self) -> Iterator[Path]:
        if self.folder is None:
            with tempfile.TemporaryDirectory(prefix="guidejax-") as scratch:
                yield Path(scratch)
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            yield new_folder(self.folder, pd.Timestamp.now().strftime("%Y%m%d-%H%M%S-"))


def _split(text: str) -> list[str]:
    try:
        # On Windows a backslash belongs to a path, and escapes nothing.
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"Cannot read the command {text!r}: {error}.") from None
    if shell := SHELL_WORDS.intersection(words, text.split()):  # In quotes it is only text.
        raise InputError(
            f"The command is run without a shell, so {shell.pop()!r} would do nothing. "
            "Put those steps in a script, and give that as the command."
        )
    return words


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - LOG_TAIL, 0))
        return file.read().decode(errors="replace")
