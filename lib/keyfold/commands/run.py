"""`keyfold run`: features and then a model, published together or not at all."""

from keyfold.commands.features import build_features
from keyfold.commands.models import check_challenger, check_name
from keyfold.commands.prepare import preparing
from keyfold.commands.train import build_model
from keyfold.config.load import JobFile
from keyfold.engine.shuffle.job import Runner
from keyfold.progress import Progress, Stopwatch
from keyfold.store.manifest import CURRENT, Manifest


def run(job_file: JobFile, runner: Runner, progress: Progress, name: str | None = None) -> Manifest:
    """A model with a `name` is kept beside the current one. Returns the run as the new model sees it."""
    progress = Stopwatch(progress)
    check_name(name)
    job_file.require_target()
    with preparing(job_file, runner, progress) as (prepared, draft):
        if name:
            check_challenger(job_file, name, draft.before, prepared.listing)
        built = build_features(prepared, draft, runner, progress, is_for_challenger=bool(name))
        states = built.other_states(draft, runner, progress, fits=name or CURRENT)
        runner.release()
        model = build_model(built.saved, built.features, draft, progress, name)
        return built.publish(draft, "run", progress, states, model).seen_by(model)
