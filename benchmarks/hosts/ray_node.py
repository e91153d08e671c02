"""One host's Ray node, until Ray ends it: `ray_node.py OWN_ADDRESS [HEAD:PORT]`.

It is started as `ray.cluster_utils` starts the tests' nodes, which keeps the settings under which Ray
contacts nobody. `ray start` joins no cluster under those.
"""

import sys
import time
from unittest import mock

from ray._private.node import Node
from ray._private.parameter import RayParams


def main(address: str, head: str | None = None) -> None:
    options = {"gcs_address": head, "num_cpus": 1}
    if head is None:
        patient = {"worker_register_timeout_seconds": 300, "enable_worker_prestart": False}
        options = {"gcs_server_port": 6379, "num_cpus": 0, "no_monitor": True, "_system_config": patient}
    quiet = {
        "include_dashboard": False,
        "include_log_monitor": False,
        "min_worker_port": 0,
        "max_worker_port": 0,
    }
    # As without Ray's dashboard extras. A node dies if its full agent takes 15 s to load, as it can.
    with mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()):
        parameters = RayParams(node_ip_address=address, object_store_memory=2**28, **quiet, **options)
        node = Node(parameters, head=head is None)
    print("The node is up.", flush=True)
    while not node.dead_processes():
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
