"""Several local nodes as one cluster. Each is a broker and a voter."""

from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

from streams.broker.local import LocalBroker
from streams.broker.ports import LOOPBACK, free_port
from streams.errors import BrokerError


class LocalCluster:
    """The nodes have their folders in `directory`. A port that is not given is a free one."""

    def __init__(
        self,
        directory: Path,
        nodes: int,
        ports: Sequence[int] = (),
        controller_ports: Sequence[int] = (),
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(directory).absolute()
        taken = [*ports, *controller_ports]
        if len(set(taken)) < len(taken) or {len(ports), len(controller_ports)} - {0, nodes}:
            raise BrokerError(
                f"Give each kind of port {nodes} times, all different, or not at all."
            )
        while len(taken) < len(ports) + len(controller_ports) + 2 * nodes:
            taken = list(dict.fromkeys([*taken, free_port()]))
        ports, controller_ports = (
            ports or taken[-nodes:],
            controller_ports or taken[-2 * nodes : -nodes],
        )
        replicas, in_sync = str(min(nodes, 3)), str(2 if nodes >= 3 else 1)
        voters = [f"{n}@{LOOPBACK}:{port}" for n, port in enumerate(controller_ports, 1)]
        shared = {
            "controller.quorum.voters": ",".join(voters),
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            **(properties or {}),
        }
        self.nodes = [
            LocalBroker(self.directory / f"node-{n}", port, shared | {"node.id": str(n)})
            for n, port in enumerate(ports, 1)
        ]
        for node, port in zip(self.nodes, controller_ports, strict=True):
            node.controller_port, node.cluster_id = port, self.nodes[0].cluster_id

    @property
    def address(self) -> str:
        return ",".join(node.address for node in self.nodes)

    def wait(self) -> None:
        """Blocks until every node has ended. The others go on when one fails."""
        pool = ThreadPoolExecutor(len(self.nodes))
        jobs = [pool.submit(node.wait) for node in self.nodes]
        pool.shutdown(wait=False)
        wait(jobs)
        jobs[-1].result()

    def __enter__(self) -> Self:
        """All at once, since none serves before most of the voters are up."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            jobs = [pool.submit(node.start) for node in self.nodes]
            try:
                for job in [*wait(jobs, return_when=FIRST_COMPLETED).done, *jobs]:
                    job.result()
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        """By force: the last nodes would wait in vain for a quorum to hand their partitions to."""
        for node in self.nodes:
            node.kill()
