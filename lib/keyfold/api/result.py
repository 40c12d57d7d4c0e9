"""What a command has published, as a notebook wants it."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from keyfold.api.call import Call
from keyfold.api.frames.local import Arrow
from keyfold.api.frames.parts import Frame
from keyfold.config.job import Data, Role
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.store.manifest import Manifest
from keyfold.terminal.summary import shorten, summary
from keyfold.wording import printable

_ATTRIBUTES = ("train", "test", "predictions", "out_of_fold", "model", "report")


class Result:
    """A published run. Pass it as the job of a later call, such as `keyfold.score(result, batch)`.

    Its tables are read when first asked for. Each is of the kind that went in, and in its order. A table that came as
    files is an Arrow table, or a Spark frame if the job ran on Spark. One that the run does not have is None.

    A job with no `output` is kept in memory, or in a temporary folder if it reads files or runs on Spark. It is removed
    by `close()`, or when the last result that uses it is gone. `report`, `paths` and `to_dict()` write what they name
    to a temporary folder, which stays until `close()` or until Python ends.
    """

    def __init__(
        self, call: Call, data: Data, manifest: Manifest, overview: dict[str, Any], frames: dict[Role, Frame]
    ) -> None:
        self._call, self._data, self._manifest, self._overview, self._frames = call, data, manifest, overview, frames

    @property
    def run(self) -> str:
        """The run's name, as `rollback` takes it."""
        return str(self._overview["run"])

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return list(self._overview["features"])

    @property
    def metrics(self) -> dict[str, float]:
        """The validation scores by name. Empty without a model."""
        return dict(self._overview["metrics"])

    @cached_property
    def train(self) -> Any:
        """The training rows with their features and fold. Target encodings are out of fold."""
        return self._table("train", "train")

    @cached_property
    def test(self) -> Any:
        """The test rows with their features."""
        return self._table("test", "test")

    @cached_property
    def predictions(self) -> Any:
        """For each test row, its id and `prediction`."""
        return self._table("predictions", "test")

    @cached_property
    def out_of_fold(self) -> Any:
        """For each training row, the prediction of the validation model that did not see it."""
        return self._table("out_of_fold", "train")

    @cached_property
    def model(self) -> Any:
        """The fitted model with its inputs' real names, or None. It can be handed to the `shap` package.

        A LightGBM, XGBoost or CatBoost model is that library's own object. Any other kind is a `FittedModel`.
        """
        if "model" not in self._overview["paths"]:
            return None
        from keyfold.training.fitted_model import FittedModel

        fitted = FittedModel.load(self._folder("model"))
        with suppress(InputError):
            return fitted.native
        return fitted

    def model_inputs(self, rows: Any) -> Any:
        """The array that the model takes, for rows that have their features, such as those of `train` or `score`."""
        if "model" not in self._overview["paths"]:
            raise InputError("this result has no model. Fit one with keyfold.train.")
        from keyfold.training.fitted_model import FittedModel

        return FittedModel.load(self._folder("model")).matrix(rows)

    @property
    def report(self) -> str | None:
        """The path of the HTML report."""
        return self._path("report") if "report" in self._overview["paths"] else None

    @property
    def paths(self) -> dict[str, str]:
        """Where each published thing is."""
        return {name: self._path(name) for name in self._overview["paths"]}

    def to_dict(self) -> dict[str, Any]:
        """All that `keyfold show --json` prints."""
        return self._overview | {"paths": self.paths}

    def close(self) -> None:
        """Removes the output if it is a temporary one."""
        if self._call.temporary:
            self._call.temporary.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        """What the command prints, with this object's attributes in place of the files."""
        names = [name for name in _ATTRIBUTES if name in self._overview["paths"]]
        names += ["features", *["metrics"] * bool(self.metrics), "paths"]
        told = summary(self._overview | {"paths": {}}).replace("\n\nFiles", "")
        root = self._call.store.root
        where = "memory" if root.is_memory else "a temporary folder" if self._call.temporary else shorten(str(root))
        return f"{told}\n\nPublished in {printable(where)}. See {', '.join(f'.{name}' for name in names)}."

    def _frames_in(self, later: Manifest) -> dict[Role, Frame]:
        """The frames that still stand for a later run's tables, which were built from the same files."""

        were, now = self._manifest.features.inputs, later.features.inputs
        return {role: frame for role, frame in self._frames.items() if were.get(role) == now.get(role)}

    def _path(self, name: str) -> str:
        place, temporary = self._overview["paths"][name], self._call.temporary
        return str(temporary.lasting_path(place) if temporary else place)

    def _folder(self, name: str) -> Location:
        folder: Location = self._overview["paths"][name]
        if not folder.exists():
            raise InputError(f"the run {self.run} was removed, by close() or to make way for later runs. Run it again.")
        return folder

    def _table(self, name: str, role: Role) -> Any:
        if name not in (paths := self._overview["paths"]):
            return None
        folder = self._folder(name)
        frame = self._frames.get(role) or like_files(self._call, role)
        if frame.spark:  # Spark reads the files whenever the frame is used.
            folder = Location.parse(self._path(name))
        if role not in self._frames:
            return frame.read_alone(folder)
        return frame.read(folder, self._data, None if name == role else paths[role])


def like_files(call: Call, role: Role = "") -> Frame:
    """Reads rows that belong to no one frame: on Spark if the job ran there, and else as its earlier frame or Arrow."""
    if not call.spark:
        return call.earlier.get(call.paths.get(role, "")) or Arrow(None, "")
    from keyfold.api.frames.on_spark import SparkFrame

    return SparkFrame(None, "", call.spark)
