"""The course of a DP study. All that happens here is post-processing of noised sums."""

import numpy as np

from ..learning import denoise
from ..learning.median import is_within_a_percent
from ..privacy import statistics
from ..privacy.budget import DIRECT_STEPS, SCALE_STEPS
from ..secagg import Opened
from .procedure import Procedure
from .questions import Question, packed

# Early Weiszfeld steps start far from the median, so their estimates are biased and count for less.
_FIRST_STEP_BIAS = 0.15
_MEMORY = 0.8
_LEARNING_RATE = 1e-4


class PrivateProcedure(Procedure):
    scaling_steps = (("magnitude", 0), *(("scale", step) for step in range(SCALE_STEPS)))

    def _noise(self, question: Question, opened: Opened) -> float:
        return self.study.noise_in_sum(question.purpose, question.step, len(opened.contributors))

    def trust(self) -> float:
        return statistics.trust_in_divisors(self.state.outcome.divisor_error)

    def scaling_part(self, question: Question, opened: Opened) -> tuple[np.ndarray, float]:
        return opened.total, self._noise(question, opened) ** 2

    def read_scaling(self, question: Question, total: np.ndarray, weight: float) -> None:
        outcome = self.state.outcome
        if question.purpose == "magnitude":
            outcome.divisors = statistics.read_magnitudes(total)
        else:
            outcome.divisors, outcome.divisor_error = statistics.read_scale(
                total, weight**0.5, outcome.divisors, question.step
            )

    def most_direct_steps(self) -> int:
        return DIRECT_STEPS

    def direct_step(self) -> None:
        """Average this step's noisy estimate with the earlier ones, by precision, and denoise the average."""
        learned, working, views = self.learned, self.working, len(self.study.views)
        question = self.ask("direct", working.direct_steps, template=packed(learned.direct))
        opened = self.sums.everyone(question)
        move, noise = statistics.read_direct(opened.total, self._noise(question, opened), views)
        precision = 1 / (noise**2 + (_FIRST_STEP_BIAS**2 if working.noisy_direct is None else 0))
        working.precision = _MEMORY * working.precision + precision
        share = precision / working.precision
        earlier = 0.0 if working.noisy_direct is None else working.noisy_direct
        working.noisy_direct = (1 - share) * earlier + share * (learned.direct + move)
        learned.edge_noise = float(np.hypot((1 - share) * learned.edge_noise, share * noise))
        # No distance is released. Noise alone must not make a template look unlike distances.
        working.typical_distance = statistics.TYPICAL_DISTANCE + 3 * learned.edge_noise
        working.direct_settled = working.direct_steps + 1 == DIRECT_STEPS
        clean = denoise.denoise if working.direct_settled else denoise.shrink_spectrum
        learned.direct, learned.contributors = (
            clean(working.noisy_direct, learned.edge_noise),
            opened.contributors,
        )

    def first_weights(self) -> np.ndarray:
        return denoise.warm_start(self.study.network(self.population), self.learned.direct, self.study.settings.seed)

    def learning_rate(self) -> float:
        return _LEARNING_RATE

    def network_template(self, weights: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        centre = denoise.public_template(self.study.network(self.population), weights, self.study.settings.seed)
        question = self.ask("template", weights=packed(weights, "<f4"), template=packed(centre))
        opened = self.sums.everyone(question)
        gap, noise = statistics.read_template(opened.total, self._noise(question, opened))
        return centre + denoise.shrink_spectrum(gap, noise), opened.contributors

    def network_fell_short(self) -> bool:
        gap = float(np.mean((np.asarray(self.learned.template) - self.learned.direct) ** 2))
        return not is_within_a_percent(gap / 2, self.working.typical_distance)

    def score(self) -> None:
        """A distance would read raw data, so none is asked for."""
