"""One module per output format."""

from fissura.report.outputs import write_outputs

__all__ = ["write_outputs"]
