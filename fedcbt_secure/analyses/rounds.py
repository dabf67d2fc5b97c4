"""The one trainer: rounds in which each subject's gradient is a row, and every party runs the same optimiser.

A row holds, for each model of the subject's group, its gradient at norm 1 or less, its loss, and a count. Where some
subjects validate, only they give a loss, and they give no gradient. The round's mean is weighted by how fresh the
hospitals that trained are (Bayram & Rekik 2021). Adam ignores the size of its input, so that weight ranks rounds
against each other, and does not shorten the whole descent.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.batches import Batch
from ..core.mechanism import clipped_gradients
from ..core.plan import Release
from ..core.queries import Array, Context, OpenedTotal, Run, Total, UnboundedTotal
from ..core.study import Study
from ..learning.optimiser import Adam, temporal_weights, warm_up_and_decay

# Without DP, a cohort's sum holds the gradients of at least this many subjects of a group, or of all that it has.
LEAST_SAMPLE = 24
# Of the smallest cohort's subjects, this share validates, but no more than so many.
_VALIDATION_SHARE, _ENOUGH_TO_VALIDATE = 0.15, 12
# A loss and its count take about a hundredth of a row's squared norm.
_LOSS_WEIGHT, _LARGEST_NOISED_LOSS = 0.07, 2.0
_SCORE = 2


class Learner(ABC):
    """One model, learnt from the subjects of `holders`. Gradients longer than 1 are cut to that length."""

    size: int
    holders: tuple[str, ...]
    is_wanted: bool = True

    @abstractmethod
    def initial_weights(self) -> Array: ...

    @abstractmethod
    def gradients(self, weights: Array, batch: Batch) -> tuple[Array, Array]:
        """Each subject's loss [n] and its gradient [n, size]. The loss is NaN for one that has nothing to give."""

    def losses(self, weights: Array, batch: Batch) -> Array:
        return self.gradients(weights, batch)[0]


class Round(NamedTuple):
    """Who trained, each holder's temporal weight, and the mean loss before the round."""

    trained: tuple[str, ...]
    alphas: dict[str, float]
    loss: float | None


@dataclass(eq=False)
class Fit:
    """One model's training so far. Its losses are those of validation subjects if it `is_validated`."""

    learner: Learner
    weights: Array
    is_validated: bool
    history: list[Round] = field(default_factory=list)
    kept_round: int = 0


@dataclass(eq=False)
class _Running:
    """What a fit needs only while it runs."""

    fit: Fit
    adam: Adam
    last_trained: Array
    is_done: bool
    best_weights: Array | None = None
    least_loss: float = np.inf
    validators: tuple[str, ...] = ()


# Each model of each group with its weights, which are None once it has stopped.
Models = list[list[tuple[Learner, Array | None]]]


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains side by side one model of each of these `sizes`, for each group or for all groups together.

    With a `patience`, training stops that many rounds after the best validation loss. Losses within `tolerance` of it
    tie, and the later weights win. Without DP a round samples `sample_rate` of the subjects, or as few as is safe.
    """

    study: Study
    sizes: tuple[int, ...]
    by_group: bool
    rounds: int
    learning_rate: float
    patience: int = 0
    tolerance: float = 0.0
    sample_rate: float = 0.0
    values_a_subject: int = 0

    def releases(self, weight: float, seconds: float) -> list[Release]:
        """`seconds` is what one subject's gradients cost."""
        study, is_private = self.study, self.study.settings.is_private
        return [
            Release(
                name="subjects",
                what="how many subjects its cohort trains on",
                values=self._blocks * len(study.cohorts),
                steps=0 if is_private else 1,
            ),
            Release(
                name="round",
                what="the gradients and losses of a random sample of its subjects",
                values=self._blocks * self._length,
                steps=self.rounds,
                weight=weight,
                sample_rate=study.settings.sample_rate if is_private else 1.0,
                is_round=True,
                seconds=seconds,
            ),
            Release(
                name="validation",
                what="in rounds that it sits out, the losses of the subjects that it keeps back",
                values=self._blocks * _SCORE * len(self.sizes),
                steps=self.rounds if self._validates else 0,
                is_round=True,
            ),
        ]

    def run(self, context: Context, learners: Sequence[Sequence[Learner]]) -> Run[list[list[Fit]]]:
        """`learners` and the result are [groups, or 1][sizes]."""
        running = [[self._start(learner) for learner in block] for block in learners]
        everyone = [each for block in running for each in block]
        subjects = np.inf if self.study.settings.is_private else (yield from self._fewest_subjects())
        share = min(_VALIDATION_SHARE, _ENOUGH_TO_VALIDATE / subjects) if self._validates else 0.0
        rate = min(1.0, max(self.sample_rate, LEAST_SAMPLE / subjects))
        for done in range(self.rounds):
            if all(each.is_done for each in everyone):
                break
            models = [[(each.fit.learner, None if each.is_done else each.fit.weights) for each in b] for b in running]
            total = yield self._query(models, done, share, rate)
            self._take(running, total, done)
        for each in everyone:
            _restore_best(each)
        return [[each.fit for each in block] for block in running]

    def warm_up(self) -> None:
        if self.study.settings.is_private:
            clipped_gradients([np.zeros((1, 1))])

    @property
    def _blocks(self) -> int:
        return len(self.study.groups) if self.by_group else 1

    @property
    def _length(self) -> int:
        return sum(self.sizes) + _SCORE * len(self.sizes)

    @property
    def _validates(self) -> bool:
        return bool(self.patience) and self.study.settings.early_stopping and not self.study.settings.is_private

    def _start(self, learner: Learner) -> _Running:
        fit = Fit(learner, learner.initial_weights(), self._validates)
        return _Running(fit, Adam.start(learner.size), np.zeros(len(learner.holders), np.int64), not learner.is_wanted)

    def _fewest_subjects(self) -> Run[float]:
        """In any one cohort's sum."""
        study = self.study

        def rows(batch: Batch) -> Array:
            is_own = [study.names[batch.own.place] in cohort for cohort in study.cohorts]
            return np.tile(np.array(is_own, float), (len(batch), 1))

        total = yield Total(
            release="subjects", length=len(study.cohorts), rows=rows, by_group=self.by_group, subjects="training"
        )
        return float(np.min(total.values.round(), initial=np.inf, where=total.values > 0.5))

    def _query(self, models: Models, done: int, share: float, rate: float) -> Total | UnboundedTotal:
        def rows(batch: Batch) -> list[Array]:
            own, validates = self._own(models, batch), validating(batch, share)
            gradients, scores = zip(*(self._row(*model, batch, validates) for model in own), strict=True)
            return [*gradients, self._validation_rows(models, batch, share)] if share else [*gradients, *scores]

        return Total(
            release="round",
            length=self._length,
            rows=rows,
            by_group=self.by_group,
            subjects="training",
            in_batches=True,
            at=models,
            values_a_subject=self.values_a_subject,
            sample_rate=rate,
            always=lambda batch: validating(batch, share),
            if_idle=self._validation(models, share),
        )

    def _row(self, learner: Learner, weights: Array | None, batch: Batch, validates: Array) -> tuple[Array, Array]:
        losses, gradients = np.full(len(batch), np.nan), np.zeros((len(batch), learner.size), np.float32)
        if weights is not None and not validates.all():
            losses[~validates], gradients[~validates] = learner.gradients(weights, batch.take(~validates))
        lengths = np.sqrt(np.einsum("ij,ij->i", gradients, gradients, dtype=np.float64))
        losses[~np.isfinite(lengths)] = np.nan
        gradients /= np.maximum(lengths, 1).astype(np.float32)[:, None]
        gradients[~np.isfinite(losses)] = 0
        return gradients, self._scores(losses)

    def _scores(self, losses: Array) -> Array:
        """[n, 2]. No loss is large enough to take the gradient's place in a clipped row, or to overflow a sum."""
        most = _LARGEST_NOISED_LOSS if self.study.settings.is_private else 1e3
        is_there = np.isfinite(losses)
        return _LOSS_WEIGHT * np.column_stack([np.where(is_there, np.clip(losses, -most, most), 0), is_there])

    def _validation(self, models: Models, share: float) -> Total | None:
        if not share:
            return None
        return Total(
            release="validation",
            length=_SCORE * len(self.sizes),
            rows=lambda batch: self._validation_rows(models, batch, share),
            by_group=self.by_group,
            subjects="training",
            in_batches=True,
        )

    def _validation_rows(self, models: Models, batch: Batch, share: float) -> Array:
        validates, losses = validating(batch, share), np.full((len(self.sizes), len(batch)), np.nan)
        for own, (learner, weights) in zip(losses, self._own(models, batch), strict=True):
            if weights is not None and validates.any():
                own[validates] = learner.losses(weights, batch.take(validates))
        return np.hstack(list(map(self._scores, losses)))

    def _own(self, models: Models, batch: Batch) -> list[tuple[Learner, Array | None]]:
        return models[batch.group if self.by_group else 0]

    def _take(self, running: list[list[_Running]], total: OpenedTotal, done: int) -> None:
        *sums, scores = np.split(total.values.reshape(self._blocks, -1), np.cumsum(self.sizes), axis=1)
        scored = total.hospitals + (total.idle.hospitals if total.idle else ())
        scores = (scores + (total.idle.values if total.idle else 0)).reshape(self._blocks, -1, _SCORE)
        for block, part in np.ndindex(scores.shape[:2]):
            if (each := running[block][part]).is_done:
                continue
            losses, count = scores[block, part]
            loss = float(losses / count) if count > max(_LOSS_WEIGHT / 2, total.noise) else None
            self._judge(each, loss, tuple(name for name in each.fit.learner.holders if name in scored), done)
            self._step(each, sums[part][block], total.hospitals, loss, done)

    def _judge(self, each: _Running, loss: float | None, validators: tuple[str, ...], done: int) -> None:
        """The loss is a quotient of two opened sums, so every machine decides alike."""
        if not self._validates or loss is None:
            each.fit.kept_round, each.validators = done, ()
            return
        # Losses over different hospitals cannot be compared.
        least = each.least_loss if validators == each.validators else np.inf
        if loss < least * (1 + self.tolerance):
            each.best_weights, each.least_loss, each.validators = each.fit.weights, min(least, loss), validators
            each.fit.kept_round = done
        each.is_done = done - each.fit.kept_round >= self.patience

    def _step(self, each: _Running, total: Array, hospitals: tuple[str, ...], loss: float | None, done: int) -> None:
        fit, holders = each.fit, each.fit.learner.holders
        trained = np.array([name in hospitals for name in holders])
        each.last_trained[trained] = done + 1
        if self.study.settings.aggregation == "temporal":
            alphas = temporal_weights(each.last_trained, done + 1)
        else:
            alphas = trained / max(1, trained.sum())
        if trained.any():
            move, each.adam = self._move(each.adam, total * (alphas[trained].sum() / trained.sum()), done)
            fit.weights = (fit.weights + move).astype(np.float32)
        names = tuple(name for name in holders if name in hospitals)
        this = Round(names, dict(zip(holders, alphas.tolist(), strict=True)), loss)
        # Most rounds are like the last. Sharing its objects keeps a long study's memory flat.
        is_alike = fit.history and fit.history[-1][:2] == this[:2]
        fit.history.append(fit.history[-1]._replace(loss=loss) if is_alike else this)

    def _move(self, adam: Adam, mean: Array, done: int) -> tuple[Array, Adam]:
        move, adam = adam.step(-mean)
        return move * (self.learning_rate * warm_up_and_decay(done, self.rounds)), adam


def validating(batch: Batch, share: float) -> Array:
    """[n]: who is kept back to validate. The lowest draws are the study's holdout, so these are the highest."""
    return batch.draws >= 1 - share if share else np.zeros(len(batch), bool)


def _restore_best(each: _Running) -> None:
    fit = each.fit
    if fit.kept_round >= len(fit.history) - 1 or each.best_weights is None:
        fit.kept_round = len(fit.history)  # still improving, so the last step is kept too
    else:
        fit.weights = each.best_weights
