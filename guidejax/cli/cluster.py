"""The options by which one command, started on several hosts, shares its work."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

from guidejax.cli.groups import Group
from guidejax.cli.options import optional
from guidejax.errors import InputError, require_count


@dataclass
class Cluster(Group):
    coordinator: Annotated[str | None, optional("Share the work: HOST:PORT of process 0.")]
    processes: Annotated[int | None, optional("How many run this command.")]
    process_id: Annotated[int | None, optional("Which this is, from 0. Only 0 writes results.")]

    def join(self) -> bool:
        """Join the other processes, if any are named, and say whether this one writes."""
        given = [value is not None for value in vars(self).values()]
        if not any(given):
            return True
        address = re.fullmatch(r".+:(\d{1,5})", self.coordinator or "")
        if not (address and all(given)):
            raise InputError("Give all of --coordinator HOST:PORT, --processes and --process-id.")
        require_count("The coordinator's port", int(address[1]), 1, 2**16 - 1)
        require_count("--processes", self.processes)
        require_count("--process-id", self.process_id, 0, (self.processes or 1) - 1)
        import jax

        from guidejax.runtime.hosts import stay_together

        # Left to itself, JAX would listen on every interface, and probe for a cloud's metadata.
        jax.distributed.initialize(
            self.coordinator,
            self.processes,
            self.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address[0]),
        )
        jax.devices()  # The hosts compare their devices at the first use, and wait only minutes.
        stay_together()
        return self.process_id == 0
