"""Network files. Each format is a module with `parse` and `lines`."""

from sumprod.bayesnet.formats.dispatch import is_network_file, read, read_any, read_evidence, read_markov, write

__all__ = ["is_network_file", "read", "read_any", "read_evidence", "read_markov", "write"]
