"""keyfold itself, through its Python front door."""


def features(job_file: str) -> None:
    from keyfold.config.load import load_job
    from keyfold.engine.runners.threads import ThreadRunner
    from keyfold.jobs.features import features
    from keyfold.progress import SILENT

    features(load_job(job_file), ThreadRunner(), SILENT)
