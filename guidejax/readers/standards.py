"""Files in a standard format, Touchstone and JCAMP-DX, which their fields' libraries read."""

import io
import re
from collections.abc import Iterable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType

import numpy as np

from guidejax.readers.complex_numbers import parts
from guidejax.readers.limits import require_within
from guidejax.readers.messages import refusal
from guidejax.readers.table import Series, Table, as_series

# In a folder, files with these suffixes are runs.
STANDARD_SUFFIXES = {".jdx", ".dx", ".jcamp", ".ts", *(f".s{ports}p" for ports in range(1, 100))}

_SAVED_PARTS = {"db": ("", " phase"), "ma": (" magnitude", " phase"), "ri": (" real", " imag")}
# The JCAMP library takes a difference for a plain value when a plain value follows it.
_MIXED_PACKING = re.compile(r"[-+\d.]+ *[-+\d.@A-Ia-i]+[%J-Rj-r][%J-Zj-s\d]*[-+ @A-Ia-i][-+ @%\w]*")
_STDOUT_LOCK = Lock()  # Solvers' files are read in threads, which share the standard output.


def read_standard(path: Path, text: str) -> Table | None:
    """The file's table, if it is in one of the standard formats."""
    if re.fullmatch(r"(?i)\.(s\d+p|ts)", path.suffix):
        return _touchstone(path, text)
    if "##" in text and re.search(r"(?im)^##(JCAMP-?DX|XYDATA) *=", text):
        return _jcamp(path, text)
    return None


def _library(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise refusal(f"To read {path}, run: pip install 'guidejax[{extra}]'") from None


def _table(path: Path, series: list[Series], remarks: Iterable[str]) -> Table:
    """A table with x first, from its columns and the file's lines that state `name=value`."""
    points, at_top = np.arange(len(series[0].cells)), [(0, remark) for remark in remarks]
    return Table(str(path), points, remarks=at_top, row_word="point").extended(series)


def _touchstone(path: Path, text: str) -> Table:
    """The frequency in the file's unit, then the file's own columns, then the other parts."""
    library, file = _library("skrf.io.touchstone", "touchstone", path), io.StringIO(text)
    file.name = path.name  # Its suffix gives the number of ports.
    require_within(path, int(re.sub(r"\D", "", path.suffix) or 0) ** 2, "columns")
    try:
        network = library.Touchstone(file)
    except (ValueError, LookupError, TypeError, MemoryError) as error:
        raise refusal(f"{path} is not a whole Touchstone file ({error}).") from error
    remarks = re.findall(r"(?m)^ *!(.*=.*)", text)
    if not len(network.f):
        return _table(path, [as_series("frequency", [])], remarks)
    ports = list(np.ndindex(network.rank, network.rank))
    if network.rank == 2:  # Only two-ports are saved column by column.
        ports = [(j, i) for i, j in ports]
    joint = "_" if network.rank > 9 else ""  # s111 could be s1_11 or s11_1.
    responses = {f"s{i + 1}{joint}{j + 1}": network.s[:, i, j] for i, j in ports}
    columns: dict[str, np.ndarray] = {}
    for name, values in responses.items():
        columns |= {key.removesuffix(" dB"): part for key, part in parts(name, values).items()}
    saved = [name + part for name in responses for part in _SAVED_PARTS[network.format]]
    unit = network.frequency_unit.upper().replace("HZ", "Hz").replace("K", "k")
    series = [as_series(f"frequency ({unit})", network.f / network.frequency_mult)]
    for name in dict.fromkeys([*saved, *columns]):
        series.append(as_series(name, columns[name])._replace(on_request=name not in responses))
    return _table(path, series, remarks)


def _jcamp(path: Path, text: str) -> Table:
    """The one spectrum in the file."""
    library = _library("jcamp", "jcamp", path)
    for count in re.findall(r"(?im)^##NPOINTS *= *(\d{1,18})", text):
        require_within(path, int(count), "cells")
    lines = [line.partition("$$")[0] for line in text.split("\n")]
    if any(map(_MIXED_PACKING.fullmatch, map(str.strip, lines))):
        raise refusal(
            f"{path} cannot be unpacked: a row mixes differences and values. Export it as x and y."
        )
    try:
        with _STDOUT_LOCK, redirect_stdout(io.StringIO()) as printed:
            found = library.read(lines)
    except Exception as error:  # The library raises a bare Exception at a stray character.
        raise refusal(f"{path} cannot be read as JCAMP-DX ({error!r}).") from error
    # The library only prints the checks that fail, and returns the wrong values all the same.
    if failed := re.search(r"(Y-Check|Mismatch).*", printed.getvalue()):
        raise refusal(f"{path} cannot be unpacked: {failed[0]} Export it as x and y.")
    spectra = [block for block in found.get("children", [found]) if len(block["y"])]
    if len(spectra) != 1 or len(re.findall(r"(?im)^##XY(DATA|POINTS)", text)) > 1:
        raise refusal(f"{path} holds no spectrum of x and y, or several. Export one.")
    (spectrum,) = spectra
    series = [as_series(f"{a} ({spectrum.get(a + 'units', '')})", spectrum[a]) for a in "xy"]
    # The standard's own labels, such as MAXY, describe the spectrum and not the design.
    return _table(path, series, re.findall(r"(?im)(?:^##\$|^##TITLE *=|\$\$)(.*=.*)", text))
