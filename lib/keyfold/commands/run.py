"""`keyfold run`: features and then a model, published together or not at all."""

from keyfold.commands.features import build_features
from keyfold.commands.prepare import preparing
from keyfold.commands.train import build_model
from keyfold.config.load import JobFile
from keyfold.engine.shuffle.job import Runner
from keyfold.progress import Progress, Stopwatch
from keyfold.store.manifest import Manifest


def run(job_file: JobFile, runner: Runner, progress: Progress) -> Manifest:
    job_file.require_target()
    progress = Stopwatch(progress)
    with preparing(job_file, runner, progress) as (prepared, draft):
        built = build_features(prepared, draft, runner, progress)
        runner.release()
        model = build_model(built.saved, built.features, draft, progress)
        return built.publish(draft, "run", progress, model)
