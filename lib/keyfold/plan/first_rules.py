"""A state keeps the rules that it was built by, since a model was fitted on those values.

`docs/stored-format.md` says how the first rules differ from today's.
"""

from dataclasses import replace

from keyfold.config.zones import UTC
from keyfold.features.resolver import OF_FIRST_RULES
from keyfold.plan.plan import Plan

RULES = 2  # Those of a new build.


def under_first_rules(plan: Plan) -> Plan:
    """A pickled plan, with its job saying what was then taken for granted. No one can edit such a job."""
    job = plan.job
    tables = {n: t.model_copy(update={"static": bool(t.path and not t.time)}) for n, t in job.tables.items()}
    job = job.model_copy(update={"tables": tables, "data": job.data.model_copy(update={"time_zone": UTC})})
    return replace(plan, job_file=replace(plan.job_file, job=job), findings={**plan.findings, **OF_FIRST_RULES})
