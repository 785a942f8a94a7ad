"""A two-filter Kalman smoother in information form, which combines slices with their priors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.picks import Picks
from oat_na.inversion.problem import InverseProblem
from oat_na.operators.base import SOUND_SPEED

# Slices beyond its own that a batch sees on either side. Evidence from further away is mostly
# superseded by that of the slices in between.
HALO_SLICE_COUNT = 24
MAX_AMPLITUDE_RMS = 3.0  # prior standard deviations: no ocean that the prior describes is further


@dataclass(frozen=True)
class KalmanSmoother:
    """The links between the slices of a batch, which are in order of time.

    Attributes
    ----------
    linked
        The indices of the unknowns that are correlated between slices.
    axes
        Orthonormal columns in the space of those unknowns.
    correlations
        (slice − 1, axis): the correlation between successive slices along each axis.
    sound_speed
        The indices of the sound-speed block.
    """

    linked: Tensor
    axes: Tensor
    correlations: Tensor
    sound_speed: slice

    @classmethod
    def from_problem(cls, problem: InverseProblem, picks: Picks) -> KalmanSmoother | None:
        """Returns None if the slices are independent. Without times, static blocks still link."""
        gaps = picks.seconds[:, 0].diff()
        dynamics = {name: p.dynamics for name, p in problem.priors.items() if p.dynamics}
        if picks.seconds.isnan().any():
            dynamics = {name: dynamics[name] for name in problem.static_blocks}
        if not dynamics:
            return None
        indices = torch.arange(problem.size)
        time_scales = torch.cat([torch.from_numpy(one.time_scales) for one in dynamics.values()])
        return cls(
            torch.cat([indices[problem.blocks[name]] for name in dynamics]),
            torch.block_diag(*(torch.from_numpy(one.axes) for one in dynamics.values())),
            (-gaps.nan_to_num()[:, None] / time_scales).exp(),
            problem.blocks[SOUND_SPEED],
        )

    def compute_posterior(self, likelihood: InformationForm) -> Gaussian:
        """Compute each slice's marginal from the `likelihood` of all slices and their prior."""
        earlier, later = self._pass_messages(likelihood)[1:]
        earlier.add_to_block(slice(None), later)
        selection = torch.eye(likelihood.precision.shape[1], dtype=torch.float64)[self.linked]
        total = earlier.change_variables(self.axes.T @ selection) + likelihood
        del earlier, later  # each is as large as the likelihood
        total.precision.diagonal(dim1=1, dim2=2).add_(1)
        return total.solve()

    def compute_transitions(self, likelihood: InformationForm) -> Tensor:
        """Compute the (slice, state, state) lag-one regression A of the whitened posterior.

        The state is the linked unknowns and then the sound speed, which together are a Markov
        chain. Where Lₜ Lₜᵀ is its marginal precision, εₜ = Lₜᵀ (xₜ − x̂ₜ) is standard normal and
        E[εₜ | εₜ₋₁] = Aₜ εₜ₋₁. A is zero for the first slice.
        """
        chain = self._link_sound_speed()
        own, earlier, later = chain._pass_messages(likelihood)
        axes, correlations = chain.axes, chain.correlations
        identity = torch.eye(len(axes), dtype=torch.float64)
        transitions, previous = torch.zeros(own.precision.shape), identity
        for index in range(len(own)):
            future = own.precision[index] + later.precision[index]
            marginal = identity + earlier.precision[index] + future
            cholesky = torch.linalg.cholesky(axes @ marginal @ axes.T)
            if index:
                # Along the axes, E[xₜ | xₜ₋₁] = (I + (1 − ρ²) Λ)⁻¹ ρ xₜ₋₁, with Λ = `future`.
                correlation = correlations[index - 1, :, None]
                gain = identity + (1 - correlation.square()) * future
                regression = torch.linalg.solve(gain, correlation * previous)
                transitions[index] = cholesky.T @ axes @ regression
            previous = torch.linalg.solve_triangular(cholesky, axes, upper=False).T
        return transitions

    def _link_sound_speed(self) -> KalmanSmoother:
        """Append the sound speed to `linked` with zero correlation, unless it is there."""
        indices = torch.arange(self.sound_speed.start, self.sound_speed.stop)
        indices = indices[~torch.isin(indices, self.linked)]
        return replace(
            self,
            linked=torch.cat([self.linked, indices]),
            axes=torch.block_diag(self.axes, torch.eye(len(indices)).double()),
            correlations=torch.nn.functional.pad(self.correlations, (0, len(indices))),
        )

    def _pass_messages(self, likelihood: InformationForm) -> tuple[InformationForm, ...]:
        """Compute the factors along `axes` from each slice, from earlier and from later ones."""
        own = self._marginalize_unlinked(likelihood).change_variables(self.axes)
        # A slice whose picks imply an implausible ocean sends nothing to its neighbours.
        amplitudes = likelihood.add_standard_normal().solve().mean[:, self.sound_speed]
        is_plausible = amplitudes.square().mean(dim=1) < MAX_AMPLITUDE_RMS**2
        if not is_plausible.all():
            own = InformationForm(
                own.precision * is_plausible[:, None, None],
                own.information_vector * is_plausible[:, None],
            )

        # The process is reversible, so the forward and backward filters run as a batch of two.
        received = InformationForm(
            own.precision.new_zeros(2, *own.precision.shape),
            own.precision.new_zeros(2, *own.information_vector.shape),
        )
        message = received[:, 0]
        for step in range(len(own) - 1):
            senders = [step, -1 - step]
            message = _propagate_message(message + own[senders], self.correlations[senders])
            received[0, step + 1], received[1, -2 - step] = message[0], message[1]
        return own, received[0], received[1]

    def _marginalize_unlinked(self, likelihood: InformationForm) -> InformationForm:
        indices = torch.arange(likelihood.precision.shape[1])
        unlinked = indices[~torch.isin(indices, self.linked)]
        if not len(unlinked):
            return likelihood
        reordered = likelihood.select_variables(torch.cat([unlinked, self.linked]))
        return reordered.marginalize_leading(len(unlinked))


def count_shared_errors(picks: Picks, time_scale: float) -> Tensor:
    """Count, as (slice, 1), the picks of a ray that share one error of the operator."""
    seconds, is_present = picks.seconds[:, 0], picks.times.isfinite()
    neighbour_count = (-(seconds[:, None] - seconds).abs() / time_scale).exp().sum(dim=1) - 1
    coverage = is_present.sum() / (len(picks) * is_present.any(dim=0).sum()).clamp(min=1)
    return 1 + coverage * neighbour_count[:, None]


def _propagate_message(message: InformationForm, correlation: Tensor) -> InformationForm:
    """Convert a factor on x to one on its neighbour y, where x = ρ y + √(1 − ρ²) · noise."""
    innovation = (1 - correlation.square()).sqrt()[..., None]
    augmented = torch.cat([message.precision, message.information_vector[..., None]], dim=2)
    inner = innovation * message.precision * innovation.mT + torch.eye(correlation.shape[1])
    lost = torch.linalg.solve_triangular(
        torch.linalg.cholesky(inner), innovation * augmented, upper=False
    )
    augmented = correlation[..., None] * (augmented - lost[..., :-1].mT @ lost)
    return InformationForm(augmented[..., :-1] * correlation[:, None], augmented[..., -1])
