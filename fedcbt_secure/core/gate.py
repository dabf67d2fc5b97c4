"""The one way from a hospital's subjects to anything that leaves it.

    query               without DP         with DP
    total               the rows' sum      clipped rows, this hospital's share of the noise, charged
    own sum             the same, kept     clipped rows, the full noise, charged, and kept
    total of own sums   as computed        as computed: it reads no subject
    unbounded total     as computed        refused

Each query must be in the study's plan. Noise is drawn once for each, and is in the ledger before it is used.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from ..cores import spread
from ..errors import OtherUnits, ProtocolError
from .batches import Batch, Group, Own
from .course import Asked
from .ledger import Ledger
from .mechanism import clipped_gradients, clipped_sum, parts_of, plain_sum
from .plan import Release
from .queries import Array, Check, OfRows, OwnSum, Total, TotalOfOwnSums, UnboundedTotal
from .study import Study

# Wraps all work on subjects, and may make it last a multiple of so many seconds.
Padding = Callable[[float], AbstractContextManager[object]]


class Gate:
    """One hospital's. `padding` is set by a real process, so that the time of a reply tells nothing under DP."""

    def __init__(self, study: Study, groups: Sequence[Group], own: Own, ledger: Ledger) -> None:
        self._study, self._ledger, self.own = study, ledger, own
        # The hospital's own pages may read these too. Nothing else that is sent may.
        self.subjects = [Batch(group, own) for group in groups]
        self.padding: Padding = lambda _: nullcontext()

    def take_own(self, step: Asked | Check) -> None:
        """Take an own sum, or raise if a check fails."""
        if isinstance(step, Check):
            self._check(step)
        else:
            self.own.sums[step.label] = self._own_sum(step).reshape(step.shape)

    def answer(self, asked: Asked) -> Array:
        """What this hospital adds to a secure sum, as one vector."""
        query, release = asked.query, self._planned(asked)
        if isinstance(query, TotalOfOwnSums):
            return np.ravel(query.values(self.own))
        if isinstance(query, UnboundedTotal):
            groups = [each.among(query.subjects) for each in self.subjects]
            return _joined([query.values(each) if len(each) else np.zeros(query.length) for each in groups], asked)
        if not isinstance(query, Total):
            raise _unplanned()
        if not self._study.settings.is_private:
            return self.sum_of_rows(asked)
        # A second draw by one hospital, beside unchanged answers from the others, would let the coordinator average
        # that hospital's noise away. So a retry sends the same values.
        if earlier := self._ledger.earlier_answer(self._study.digest, asked.label):
            return np.frombuffer(earlier, "<f8")
        noised = self._noised(asked, release)
        self._ledger.charge(self._study.digest, asked.label, self._mu_squared(asked), noised.tobytes())
        return noised

    def was_summed(self, asked: Asked) -> None:
        """This hospital's answer is in the transcript."""
        if isinstance(query := asked.query, UnboundedTotal) and query.when_summed:
            for group in filter(len, (each.among(query.subjects) for each in self.subjects)):
                query.when_summed(group)

    def sum_of_rows(self, asked: Asked) -> Array:
        """Before any noise. Under DP, adding or removing one subject moves it by at most 1."""
        query, release, is_private = asked.query, self._planned(asked), self._study.settings.is_private
        assert isinstance(query, OfRows)
        add_up = plain_sum if not is_private else clipped_gradients if release.is_round else clipped_sum
        values_each = query.values_a_subject or max(query.length, self._study.largest_network)

        def of_batch(batch: Batch) -> Array:
            return add_up(parts_of(query.rows(batch), len(batch), query.length))

        def of_group(group: Batch) -> Array:
            sample = self._sample(group.among(query.subjects), asked, release)
            if is_private and not query.in_batches:
                return sum((of_batch(sample.take(np.array([row]))) for row in range(len(sample))), nothing)
            return sum(spread(of_batch, list(sample.split(values_each))), nothing)

        nothing = np.zeros(query.length)
        return _joined(list(map(of_group, self.subjects)), asked)

    def _planned(self, asked: Asked) -> Release:
        release = self._study.release(asked.analysis, asked.query.release)
        is_unbounded = self._study.settings.is_private and release.kind == "unbounded total"
        is_longer = math.prod(asked.shape) > release.values
        if is_unbounded or is_longer or asked.query.kind != release.kind or not 0 <= asked.step < release.steps:
            raise _unplanned()
        return release

    def _sample(self, subjects: Batch, asked: Asked, release: Release) -> Batch:
        """Secret under DP. Otherwise it follows from the subjects' ids, so that a restart changes nothing.

        Rounds are far easier to solve for an attacker who knows the samples, and ids never leave the hospital.
        """
        assert isinstance(asked.query, OfRows)
        settings = self._study.settings
        rate = release.sample_rate if settings.is_private else asked.query.sample_rate or release.sample_rate
        if rate >= 1:
            return subjects
        if settings.is_private:
            from .randomness import poisson_sample  # SciPy is slow to import

            return subjects.take(poisson_sample(len(subjects), rate))
        seed = [zlib.crc32(asked.label.encode()), *subjects.draws[:4].view(np.uint64).tolist()]
        is_taken = asked.query.always(subjects) if asked.query.always else np.zeros(len(subjects), bool)
        others = np.random.default_rng(seed).permutation(np.flatnonzero(~is_taken))
        is_taken[others[: math.ceil(rate * len(subjects))]] = True  # never fewer by chance
        return subjects.take(is_taken)

    def _noised(self, asked: Asked, release: Release) -> Array:
        from .randomness import with_noise

        with self.padding(self._study.reply_interval(release)):
            total = self.sum_of_rows(asked)
            return with_noise(total, self._study.noise_in(asked.analysis, release.name, 1)).astype("<f8")

    def _own_sum(self, asked: Asked) -> Array:
        release, study = self._planned(asked), self._study
        if not isinstance(asked.query, OwnSum):
            raise _unplanned()
        if not study.settings.is_private:
            return self.sum_of_rows(asked)
        if kept := self._ledger.own_sum(study.digest, asked.label):
            return np.frombuffer(kept, "<f8")
        noised = self._noised(asked, release)
        self._ledger.keep_own_sum(study.digest, asked.label, self._mu_squared(asked), noised.tobytes())
        return noised

    def _mu_squared(self, asked: Asked) -> float:
        return self._study.budget.noise(asked.analysis, asked.query.release) ** -2

    def _check(self, check: Check) -> None:
        """Values in other units may be mended. Under DP they are not tested again: that would be a second release."""
        is_of_units, study = isinstance(check.fault, OtherUnits), self._study
        if is_of_units and study.settings.is_private and self._ledger.was_mended(study.digest):
            return
        if check.is_failed(self.own):
            raise check.fault


def _joined(of_groups: Sequence[Array], asked: Asked) -> Array:
    """A subject is in one group, so giving each group its own block leaves the sensitivity as it is."""
    return np.concatenate(of_groups) if asked.query.by_group else sum(of_groups[1:], of_groups[0])


def _unplanned() -> ProtocolError:
    return ProtocolError("unplanned", "An analysis asks for something that the study's plan does not release.")
