"""Touchstone and JCAMP-DX files, which their fields' libraries read."""

import io
import re
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType

import numpy as np

from guidejax.readers.complex_numbers import parts
from guidejax.readers.limits import require_within
from guidejax.readers.messages import refusal
from guidejax.readers.table import Table

TOUCHSTONE_SUFFIX = re.compile(r"\.(?:s(\d+)p|ts)", re.IGNORECASE)
JCAMP_LABEL = re.compile(r"^##(JCAMP-?DX|XYDATA) *=", re.IGNORECASE | re.MULTILINE)
_SAVED_PARTS = {"db": ("", " phase"), "ma": (" magnitude", " phase"), "ri": (" real", " imag")}
# The library takes a difference for a plain value when a plain value follows it.
_MIXED_PACKING = re.compile(r"[-+\d.]+ *[-+\d.@A-Ia-i]+[%J-Rj-r][%J-Zj-s\d]*[-+ @A-Ia-i][-+ @%\w]*")
_ONE_LISTENER = Lock()  # Solvers' files are read in threads, which share the standard output.


def _library(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise refusal(f"To read {path}, run: pip install 'guidejax[{extra}]'") from None


def read_touchstone(path: Path, text: str) -> Table:
    """The frequency in the file's unit, then the file's own columns, then the other parts."""
    library, file = _library("skrf.io.touchstone", "touchstone", path), io.StringIO(text)
    file.name = path.name  # Its suffix gives the number of ports.
    require_within(path, int(re.sub(r"\D", "", path.suffix) or 0) ** 2, "columns")
    try:
        network = library.Touchstone(file)
    except (ValueError, LookupError, TypeError, MemoryError) as error:
        raise refusal(f"{path} is not a whole Touchstone file ({error}).") from error
    remarks = [(0, line) for line in re.findall(r"^ *!(.*=.*)", text, re.MULTILINE)]
    table = Table(str(path), np.arange(len(network.f)), remarks=remarks, row_word="point")
    if not len(table):
        return table
    ports = list(np.ndindex(network.rank, network.rank))
    if network.rank == 2:  # Only two-ports are saved column by column.
        ports = [(into, out) for out, into in ports]
    responses = {f"s{i + 1}{'_' * (network.rank > 9)}{j + 1}": network.s[:, i, j] for i, j in ports}
    offered: dict[str, np.ndarray] = {}
    for name, values in responses.items():
        offered |= {key.removesuffix(" dB"): part for key, part in parts(name, values).items()}
    saved = [name + part for name in responses for part in _SAVED_PARTS[network.format]]
    unit = network.frequency_unit.upper().replace("HZ", "Hz").replace("K", "k")
    columns = {f"frequency ({unit})": network.f / network.frequency_mult}
    table = table.extended(columns | {name: offered[name] for name in saved} | offered)
    return replace(table, on_request={c for c in table.columns[1:] if " " in table.names[c]})


def read_jcamp(path: Path, text: str) -> Table:
    """The one spectrum in the file."""
    library = _library("jcamp", "jcamp", path)
    for count in re.findall(r"(?im)^##NPOINTS *= *(\d{1,18})", text):
        require_within(path, int(count), "cells")
    lines = [line.partition("$$")[0] for line in text.split("\n")]
    if any(map(_MIXED_PACKING.fullmatch, map(str.strip, lines))):
        raise refusal(f"{path} mixes differences and values in a row. Export it as x and y.")
    try:
        with _ONE_LISTENER, redirect_stdout(io.StringIO()) as printed:
            found = library.read(lines)
    except Exception as error:  # The library raises a bare Exception at a stray character.
        raise refusal(f"{path} cannot be read as JCAMP-DX ({error!r}).") from error
    # The library only prints the checks that fail, and returns the wrong values all the same.
    if failed := re.search(r"(Y-Check|Mismatch).*", printed.getvalue()):
        raise refusal(f"{path} cannot be unpacked: {failed[0]} Export it as x and y.")
    spectra = [block for block in found.get("children", [found]) if len(block["y"])]
    if len(spectra) != 1 or len(re.findall(r"(?im)^##XY(DATA|POINTS)", text)) > 1:
        raise refusal(f"{path} holds no spectrum of x and y, or several. Export one.")
    columns = {f"{a} ({spectra[0].get(a + 'units', '')})": spectra[0][a] for a in "xy"}
    # The standard's own labels, such as MAXY, describe the spectrum and not the design.
    remarks = [(0, line) for line in re.findall(r"(?im)(?:^##\$|^##TITLE *=|\$\$)(.*=.*)", text)]
    points = np.arange(len(spectra[0]["y"]))
    return Table(str(path), points, remarks=remarks, row_word="point").extended(columns)
