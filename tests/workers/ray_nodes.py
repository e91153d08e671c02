"""A real Ray cluster of several nodes, all on this machine's loopback."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tenacity import retry, stop_after_attempt

from hpsearch.launchers.ray_cluster import connected, on_this_machine_alone


class Nodes:
    """Each has one CPU and its own temporary folder, as separate machines would."""

    def __init__(self, root):
        from ray.cluster_utils import Cluster

        self._root, self._cluster, self.folders = root, Cluster(), {}
        quick_to_notice_a_death = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        patient = {"worker_register_timeout_seconds": 300, "enable_worker_prestart": False}
        self.add(include_dashboard=False, no_monitor=True, _system_config=quick_to_notice_a_death | patient)
        self.address = self._cluster.address

    @retry(stop=stop_after_attempt(3), reraise=True)  # Ray gives a node 30 s, however busy the machine is.
    def add(self, **options):
        folder = Path(tempfile.mkdtemp(dir=self._root))
        options |= {"include_log_monitor": False}
        # As without Ray's dashboard extras. A node dies if its full agent takes 15 s to load, as it can.
        minimal = mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError())
        with minimal, mock.patch.dict(os.environ, TMPDIR=str(folder)):
            node = self._cluster.add_node(
                wait=False, num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=2**27, **options
            )
        self.folders[node] = folder
        return node

    def kill(self, node):
        self._cluster.remove_node(node, allow_graceful=False)
        del self.folders[node]

    def shutdown(self):
        self._cluster.shutdown()


@contextmanager
def two_nodes():
    """Connected. Import `ray` only inside: it reads its settings as it is imported."""
    # Not under pytest's folders, whose paths are too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as root:
        settings = on_this_machine_alone(Path(root)) | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "RAY_TMPDIR": root,
        }
        with mock.patch.dict(os.environ, settings):
            from ray.util import get_node_ip_address

            assert not _imported_for_a_real_network(), "ray was imported before its loopback settings"
            assert get_node_ip_address() == "127.0.0.1"
            nodes = Nodes(Path(root))
            try:
                nodes.add()
                with connected(nodes.address):
                    yield nodes
            finally:
                nodes.shutdown()


def _imported_for_a_real_network():
    return sys.modules["ray._private.ray_constants"].ENABLE_RAY_CLUSTER
