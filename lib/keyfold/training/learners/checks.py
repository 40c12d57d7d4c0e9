"""Whether the libraries that a job names are there, and know its parameters. Most would pass over a typo."""

from collections.abc import Collection

from keyfold.config.faults import Faults
from keyfold.config.model import Recipe
from keyfold.errors import suggest
from keyfold.registry import model_kind
from keyfold.training.learners import learner_class, library_of
from keyfold.training.learners.boosting import Booster
from keyfold.training.learners.extras import lacking

# The boosters' parameters that keyfold sets itself, by the setting that does so.
_SET_BY = {
    "model.max_rounds": "num_iterations n_estimators iterations num_trees num_boost_round early_stopping_round "
    "early_stopping_rounds od_wait use_best_model",
    "model.metric": "metric eval_metric",
    "model.objective": "objective loss_function",
    "model.tweedie_power": "tweedie_variance_power",
    "model.quantile": "quantile_alpha",
    "model.categories": "categorical_feature cat_features feature_types enable_categorical",
    "model.imbalance": "is_unbalance scale_pos_weight class_weights auto_class_weights",
    "model.seed": "seed random_seed random_state",
    "data.classes": "num_class classes_count",
}


def check_recipe(recipe: Recipe, place: str, columns: Collection[str], faults: Faults) -> None:
    for number, member in enumerate(recipe.members):
        check_recipe(member, f"{place}.members[{number}]", columns, faults)
    library = library_of(recipe)
    if (extra := model_kind(library).extra) and (problem := lacking(extra)):
        faults.add(f"{place}.kind", problem)
        return
    if recipe.tune and not (recipe.tune.space or learner_class(library).space(library)):
        faults.add(f"{place}.tune", f'keyfold knows no ranges for the parameters of {library}. Add "space".')
    given = {name: f"{place}.params.{name}" for name in recipe.params}
    given |= {name: f"{place}.tune.space.{name}" for name in (recipe.tune.space if recipe.tune else ())}
    if not given:  # The libraries take a second to import.
        return
    learner = learner_class(library)
    names, is_booster = learner.parameter_names(library), issubclass(learner, Booster)
    for name, where in given.items():
        if name not in names:
            faults.add(where, f"{library} has no such parameter. {suggest(name, names)}")
        elif is_booster and (settings := [s for s, taken in _SET_BY.items() if names[name] in taken.split()]):
            faults.add(where, f"keyfold sets this itself. Set `{settings[0]}`.")
        elif names[name] == "monotone_constraints":
            _check_signs(recipe.params.get(name), where, columns, faults)


def _check_signs(signs: object, place: str, columns: Collection[str], faults: Faults) -> None:
    if not isinstance(signs, dict) or not set(signs.values()) <= {-1, 0, 1}:
        faults.add(place, "give 1 or -1 by column name, like {amount: 1, age: -1}.")
        return
    for name in signs:
        if name not in columns:
            faults.add(place, f'no column named "{name}". {suggest(name, sorted(columns))}')
