"""`keyfold run`: features and then a model, published together or not at all."""

from keyfold.config.load import JobFile
from keyfold.engine.runners import Runner
from keyfold.io.manifest import Manifest
from keyfold.jobs.features import build_features, fresh
from keyfold.jobs.prepare import preparing
from keyfold.jobs.train import build_model
from keyfold.progress import Progress, Stopwatch


def run(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    job, progress = job_file.job, Stopwatch(progress)
    with preparing(job_file, runner, progress) as (prepared, draft):
        tables = build_features(job, prepared, draft, runner, progress)
        runner.release()
        model = build_model(job, prepared.blueprint, tables, draft, progress)
        return draft.publish("run", job, progress.seconds, model=model, **fresh(tables))
