"""How a call uses the machine: threads for blocks of rows, joblib for jobs, and a progress bar."""

from tmleformula.parallel.jobs import parallel_map
from tmleformula.parallel.threads import computing, with_progress

__all__ = ["computing", "parallel_map", "with_progress"]
