"""Training a predictor of a covariate or the group: standardise, train, and score on the holdout."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run
from ..core.settings import Settings
from ..core.study import Study
from ..errors import SettingsError
from ..learning.inputs import Inputs, Shape
from ..learning.own_model import is_loaded, is_own, load_model, model_class
from ..learning.predictors import BUILT_IN, Examples, Predictor, built_in_size, predictor_for
from ..text import listing, printable
from . import held_out, standardising
from .held_out import HeldOut
from .rounds import Fit, Learner, Trainer
from .standardising import Target, panels_in

# Under DP, against about 1 for the templates.
_STANDARDISING_WEIGHT, _TRAINING_WEIGHT, _HOLDOUT_WEIGHT = 2.0, 16.0, 4.0
_ROUNDS = 100
# Adam moves all weights about equally, so the rate is this over the root of their number.
_STEP, _LARGEST_RATE = 0.3, 0.03
# In the model's slopes. Without DP, only a gradient that would swamp a round is cut.
_NOISED_CLIP, _EXACT_CLIP = 1.0, 8.0


@dataclass(eq=False)
class PredictorLearner(Learner):
    """Its weights are the change from the model's initial ones. Only a hospital's rows need the model itself."""

    study: Study
    inputs: Inputs
    target: Target
    holders: tuple[str, ...]
    size: int
    subjects: float

    def initial_weights(self) -> Array:
        return np.zeros(self.size, np.float32)

    def gradients(self, weights: Array, batch: Batch) -> tuple[Array, Array]:
        model = predictor_of(self.study, batch.own.device)
        losses, gradients = model.gradients(weights, self._examples(batch), self.target.of(batch))
        # Ridge's penalty, for a prior under which the brain explains half of the target.
        gradients += np.float32(2 * model.slope**2 / self.subjects) * weights
        return losses, gradients / np.float32(model.slope * (_NOISED_CLIP if self._is_private else _EXACT_CLIP))

    def outputs(self, weights: Array, batch: Batch) -> Array:
        return predictor_of(self.study, batch.own.device).outputs(weights, self._examples(batch))

    @property
    def _is_private(self) -> bool:
        return self.study.settings.is_private

    def _examples(self, batch: Batch) -> Examples:
        inputs, shape = self.inputs, self.inputs.shape

        def edges() -> Array:
            size = shape.views * sum(shape.edges)
            return batch.cached((inputs, "edges"), lambda some: inputs.edges(panels_in(some, shape)), size)

        features = batch.cached(inputs, lambda some: inputs.features(panels_in(some, shape)), inputs.centres.size)
        return Examples(features, edges)


@dataclass(frozen=True, eq=False)
class Trained:
    """All that a study learns about its predictor."""

    inputs: Inputs
    target: Target
    fit: Fit
    held_out: HeldOut


class Predict(Analysis):
    """Its result is what was `Trained`."""

    name = "predict"
    needs = ("scaling",)

    @property
    def is_wanted(self) -> bool:
        return bool(self.study.settings.predict)

    @property
    def needs_measures(self) -> bool:
        return not self._shape.is_on_edges

    @property
    def numbers(self) -> int:
        """A centre, a scale and a weight for each input."""
        return 3 * self._shape.views * self._shape.features

    def releases(self) -> list[Release]:
        shape, is_linear = self._shape, self.study.settings.model in ("", "linear")
        seconds = 2e-5 + 2e-8 * self._size + (0 if is_linear else 2e-4 + 4e-7 * sum(shape.edges))
        return [
            *standardising.releases(shape, _STANDARDISING_WEIGHT),
            *self._trainer.releases(_TRAINING_WEIGHT, seconds),
            held_out.release(self.study, target_of(self.study), _HOLDOUT_WEIGHT, seconds),
        ]

    def run(self, context: Context) -> Run[Trained]:
        study, networks = self.study, context.results["scaling"]
        inputs, target = yield from standardising.standardise(networks, self._shape, target_of(study))
        learner = PredictorLearner(
            study, inputs, target, context.hospitals, self._size, max(1.0, networks.subjects.sum())
        )
        ((fit,),) = yield from self._trainer.run(context, [[learner]])
        scores = yield from held_out.held_out(
            study, target, lambda batch: learner.outputs(fit.weights, batch), self._trainer.values_a_subject
        )
        return Trained(inputs, target, fit, scores)

    def warm_up(self, device: str) -> None:
        predictor_of(self.study, device)
        self._trainer.warm_up()

    @cached_property
    def _shape(self) -> Shape:
        return shape_of(self.study)

    @cached_property
    def _size(self) -> int:
        settings = self.study.settings
        if not is_own(settings.model):
            return built_in_size(settings.model, self._shape, tuple(settings.widths))
        if not settings.model_weights:
            model_class(settings.model, "")
        return settings.model_weights or 0

    @cached_property
    def _trainer(self) -> Trainer:
        settings, shape = self.study.settings, self._shape
        # A graph layer holds some channels for each edge.
        in_layers = 0 if settings.model in ("", "linear") else 8 * sum(shape.edges)
        return Trainer(
            study=self.study,
            sizes=(self._size,),
            by_group=False,
            rounds=settings.rounds or _ROUNDS,
            learning_rate=settings.learning_rate or min(_LARGEST_RATE, _STEP / self._size**0.5),
            sample_rate=settings.sample_rate,
            values_a_subject=max(self._size, in_layers, shape.views * shape.features),
        )


def target_of(study: Study) -> Target:
    name = study.settings.predict
    if variable := study.variables.get(name):
        half = (variable.high - variable.low) / 2
        target = Target(name, variable.levels) if variable.levels else Target(name, (), variable.low + half, half)
    elif name == "group":
        target = Target(name, study.groups)
    else:
        raise SettingsError(
            f"The study has no '{printable(name)}' to predict. Choose {listing([*study.variables, 'group'])}, or make "
            f"it a covariate: --covariate {printable(name)}=COLUMN, or --covariates in `study new`."
        )
    if len(target.levels) == 1:
        raise SettingsError(f"There is only one {printable(name)} to predict. A study needs two or more.")
    return target


def shape_of(study: Study) -> Shape:
    regions = tuple(len(panel.regions) for panel in study.panels)
    return Shape(regions, len(study.views), len(target_of(study).levels) or 1, study.settings.predict_on == "edges")


def predictor_of(study: Study, device: str = "cpu") -> Predictor:
    settings = study.settings
    return predictor_for(
        settings.model, settings.model_sha256, shape_of(study), tuple(settings.widths), settings.seed, device
    )


def with_model(base: Settings | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to settings, with the name and hash of a model that the user has named here. Their own file is run."""
    is_unread = isinstance(base, Settings) and not base.model_sha256
    model = changes.get("model", base.model if base and is_unread else None)
    if not (model and isinstance(model, str | type)):
        return {name: value for name, value in changes.items() if (name, value is None) != ("model", True)}
    name, sha256 = (model, "") if model in BUILT_IN else load_model(model)
    return {**changes, "model": name, "model_sha256": sha256, "model_weights": None}


def with_weights_counted(study: Study) -> Study:
    """A new study's own model is tried out, and its size noted, so that the plan can be made without it later."""
    settings = study.settings
    if settings.model_weights or not is_loaded(settings.model, settings.model_sha256):
        return study
    return msgspec.structs.replace(study, settings=settings.changed(model_weights=predictor_of(study).size))


def require_model(study: Study, model: str | None, device: str = "cpu") -> None:
    """Load the study's own model from where this party has it, and try it out."""
    settings = study.settings
    if not is_own(settings.model):
        if model not in (None, settings.model):
            raise SettingsError("This study runs no model from a file. Leave out --model.")
        return
    if model is not None:
        load_model(model, (settings.model, settings.model_sha256))
    if (size := predictor_of(study, device).size) != settings.model_weights:
        raise SettingsError(
            f"The model has {size:,} weights here, and {settings.model_weights or 0:,} in the study. Install the "
            "lead's versions of torch and torch-geometric."
        )
