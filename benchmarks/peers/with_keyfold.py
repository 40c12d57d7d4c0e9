"""keyfold itself, through its Python front door."""

import keyfold


def features(job_file: str) -> None:
    keyfold.build_features(job_file)
