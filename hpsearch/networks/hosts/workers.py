"""The workers of the `multi` strategy: one process on each host that TF_CONFIG names."""

from collections.abc import Mapping

from hpsearch.launchers.workers import Workers
from hpsearch.networks.hosts.chief import Chief, MultiLauncher
from hpsearch.networks.hosts.handshake import read_token
from hpsearch.networks.hosts.link import JOIN_SECONDS
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.hosts.tf_config import read_membership


class Hosts(Workers):
    @staticmethod
    def leads() -> bool:
        return (membership := read_membership()) is None or membership.rank == 0

    def start(self) -> None:
        """On an evaluator this raises what ends it, once the chief has ended."""
        self._membership = membership = read_membership()
        if membership and membership.rank is None:
            serve_chief(membership, {}, self.folder, self.notice)
        elif membership and membership.rank:
            read_token(membership.addresses[0].host)  # Refused now, and not after the data is read.
        elif membership:
            self._chief = self.stack.enter_context(Chief(membership))
        if membership is None or len(membership.addresses) == 1:  # Only an evaluator may wait for it.
            self.notice("TF_CONFIG names no other host, so multi uses the devices of this one.")
            super().start()

    def meet(self, fingerprint: Mapping[str, str], seconds_left: float) -> None:
        if self._membership and self._membership.rank:
            serve_chief(self._membership, fingerprint, self.folder, self.notice)
        elif self._membership and (hosts := len(self._membership.addresses)) > 1:
            self.notice(f"This is the chief of {hosts} hosts. Waiting for the others.")
            self._chief.gather(fingerprint, min(JOIN_SECONDS, max(1, seconds_left)), self.notice)
            self.start_far(MultiLauncher(self._chief, self.needs, self.folder))
