"""The default learner: a mixture of runs of LearnSPN, with settings chosen on held-out rows."""

from typing import Any

from sumprod.circuit import Circuit
from sumprod.learn.job import Job
from sumprod.learn.learn_spn import Settings, assemble, default_min_rows, grow


def single_run(job: Job, **options: Any) -> Circuit:
    """Return one run of LearnSPN."""
    settings = Settings(**{"min_rows": default_min_rows(job.data), **options})
    return assemble(job.data, [grow(job.data, settings, job.rng)])


def tuned_mixture(job: Job, **options: Any) -> Circuit:
    """Return a mixture of runs of LearnSPN."""
    settings = Settings(**{"min_rows": default_min_rows(job.data, 2e5), **options})
    return assemble(job.data, [grow(job.data, settings, job.rng) for _ in range(4)])
