"""The options by which a command shares its work among hosts, threads or Dask's workers."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

lazy import jax

from guidejax.cli.groups import Group
from guidejax.cli.options import optional
from guidejax.errors import InputError, require_count
lazy from guidejax.runtime.hosts import stay_together

MOST_THREADS = 1024


@dataclass
class Cluster(Group):
    coordinator: Annotated[str | None, optional("Share the work: HOST:PORT of process 0.")]
    processes: Annotated[int | None, optional("How many run this command.")]
    process_id: Annotated[int | None, optional("Which this is, from 0. Only 0 writes results.")]
    devices: Annotated[str | None, optional("Its own, as 0,1, if processes share a machine.")]

    def join(self) -> bool:
        """Join the other processes, if any are named, and say whether this one writes."""
        given = [part is not None for part in (self.coordinator, self.processes, self.process_id)]
        if not any(given) and self.devices is None:
            return True
        address = re.fullmatch(r".+:(\d{1,5})", self.coordinator or "")
        if not (address and all(given)):
            raise InputError("Give all of --coordinator HOST:PORT, --processes and --process-id.")
        require_count("The coordinator's port", int(address[1]), 1, 2**16 - 1)
        require_count("--processes", self.processes)
        require_count("--process-id", self.process_id, 0, (self.processes or 1) - 1)
        if not re.fullmatch(r"(\d+(,\d+)*)?", self.devices or ""):
            raise InputError(f"--devices takes numbers such as 0,1, not {self.devices!r}.")
        # Left to itself, JAX would listen on every interface, and probe for a cloud's metadata.
        jax.distributed.initialize(
            self.coordinator,
            self.processes,
            self.process_id,
            local_device_ids=list(map(int, self.devices.split(","))) if self.devices else None,
            cluster_detection_method="deactivate",
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address[0]),
        )
        jax.devices()  # The hosts compare their devices at the first use, and wait only minutes.
        stay_together()
        return self.process_id == 0


@dataclass
class Runners(Group):
    """Where a loop's runs are made."""

    workers: Annotated[int | None, optional("Runs at the same time; 1, or all of Dask's threads.")]
    dask: Annotated[str | None, optional("A Dask scheduler's address, such as tcp://HOST:8786.")]
    overlap: Annotated[
        bool | None, optional("Refit while runs go on. The default with several slow workers.")
    ]

    @contextmanager
    def executor(self) -> Iterator[Executor | None]:
        if self.dask is not None:
            with _dask_executor(self.dask) as executor:
                yield executor
            return
        threads = 1 if self.workers is None else self.workers
        require_count("--workers", threads, 1, MOST_THREADS)
        if threads == 1 and not self.overlap:
            yield None
            return
        with ThreadPoolExecutor(threads) as pool:
            yield pool


@contextmanager
def _dask_executor(address: str) -> Iterator[Executor]:
    if not re.fullmatch(r"(\w+://)?[^/\s]+:\d{1,5}", address):
        raise InputError(f"--dask takes an address such as tcp://HOST:8786, not {address!r}.")
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--dask needs the dask extra: pip install "guidejax[dask]".') from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"No Dask scheduler answered at {address}: {error}") from None
    with client:
        yield client.get_executor()
