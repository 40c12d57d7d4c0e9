"""A state keeps the rules that it was built by, since a model was fitted on those values.

`docs/stored-format.md` says how the first rules differ from today's.
"""

from dataclasses import replace

from keyfold.config.job import Job
from keyfold.features.resolver import OF_FIRST_RULES
from keyfold.plan.plan import Plan
from keyfold.store.migrations import with_what_was_assumed


def under_first_rules(plan: Plan) -> Plan:
    """A pickled plan, with its job saying what was then taken for granted. No one can edit such a job."""
    stored = plan.job.model_dump(mode="json", exclude={"data": {"time_zone"}})
    job = Job.model_validate(with_what_was_assumed(stored))
    return replace(plan, job_file=replace(plan.job_file, job=job), findings={**plan.findings, **OF_FIRST_RULES})
