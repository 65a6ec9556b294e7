"""Starting an outside program, and ending all that it started."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from guidejax.errors import InputError

SWEEPS = 10  # A process may start another while it is being killed.
BATCH_SUFFIXES = ".bat", ".cmd"


def command_line(words: list[str]) -> list[str] | str:
    """What `Popen` needs. On Windows it looks for no suffix but `.exe`, and `which` does."""
    program = shutil.which(words[0]) or words[0]
    if os.name == "nt" and program.lower().endswith(BATCH_SUFFIXES):
        return batch_line([os.path.normpath(program), *words[1:]])
    return [program, *words[1:]]


def batch_line(words: list[str]) -> str:
    """Only cmd.exe can run a batch file, so each word is quoted against being taken as code."""
    for word in words:
        if unsafe := re.search(r'["%\r\n]', word):
            raise InputError(f"A batch file cannot be given {unsafe[0]!r} as text, as in {word!r}.")
    quoted = [word if re.fullmatch(r"[\w.:\\/+-]+", word) else f'"{word}"' for word in words]
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /v:off /s /c "{" ".join(quoted)}"'


def kill_marked(is_marked: Callable[[Mapping[str, str]], bool], root: int | None = None) -> None:
    """Kill `root` and this machine's processes whose environment is marked, with their children.

    A child that detaches itself has no parent to be found by, but it inherits the environment.
    """
    killed: set[psutil.Process] = set()
    for _ in range(SWEEPS):
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid == root or is_marked(process.environ()):
                    found |= {process, *process.children(recursive=True)}
        if found <= killed:
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found
