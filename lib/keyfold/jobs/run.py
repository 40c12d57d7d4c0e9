"""`keyfold run`: features and then a model, published together or not at all."""

from keyfold.config.load import JobFile
from keyfold.engine.runners import Runner
from keyfold.io.manifest import Manifest
from keyfold.io.store import Store
from keyfold.jobs.features import build_features
from keyfold.jobs.prepare import find_sources, prepare
from keyfold.jobs.train import build_model
from keyfold.progress import Progress, Stopwatch


def run(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    job, progress = job_file.job, Stopwatch(progress)
    prepared = prepare(job_file, find_sources(job_file), progress)
    with Store.of(job_file).writing() as draft:
        tables = build_features(job, prepared, draft, runner, progress)
        model = build_model(job, prepared.blueprint, tables, draft, progress)
        return draft.publish("run", job, tables, model, progress.seconds)
