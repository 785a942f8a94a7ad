"""The inverse problem.

    picks = Σ terms(blocks) + pick error modes · η + model error modes · ζ + noise

The state vector x is the whitened amplitudes of all blocks in a row, η and ζ included.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.picks import Picks
from oat_na.core.statistics import ROBUST_DEGREES_OF_FREEDOM, compute_robust_weights
from oat_na.operators.base import SOUND_SPEED, Linearization, State, Term
from oat_na.priors.base import Prior
from oat_na.priors.regularizers import StudentTails
lazy from oat_na.operators.in_situ import InSituLikelihood

PICK_ERROR, MODEL_ERROR = "pick_error", "model_error"  # the blocks of η and ζ


@dataclass(frozen=True)
class InverseProblem:
    """Named blocks of unknowns with their priors, and a sum of operator terms.

    Attributes
    ----------
    priors
        Block name → prior, in the order of the state vector. The blocks of nonlinear terms come
        last and the sound speed last of all, so that their marginals need no computation.
    terms
        The terms of the forward operator.
    is_robust
        Whether the picks' errors follow Student's t, or else a Gaussian.
    device
        Where the terms are evaluated and the normal equations are formed.
    in_situ
        Measurements at points, if there are any.
    """

    priors: dict[str, Prior]
    terms: list[Term]
    is_robust: bool
    device: torch.device
    in_situ: InSituLikelihood | None = None

    @classmethod
    def from_terms(
        cls, terms: list[Term], pick_error_count: int, is_robust: bool, device: torch.device
    ) -> InverseProblem:
        """Collect the blocks of `terms`, and add those of the error modes."""
        priors = {name: prior for term in terms for name, prior in term.priors.items()}
        nonlinear = {name: priors[name] for t in terms if t.probe_count for name in t.priors}
        nonlinear |= {name: prior for name, prior in priors.items() if prior.has_free_scale}
        sound_speed = priors.pop(SOUND_SPEED)
        nonlinear.pop(SOUND_SPEED, None)
        ordered = {name: prior for name, prior in priors.items() if name not in nonlinear}
        # A mooring's mean displacement is not zero, so the picks' modes have heavy tails too.
        tails = (StudentTails(),) if is_robust else ()
        ordered[PICK_ERROR] = replace(Prior.from_std(np.ones(pick_error_count)), regularizers=tails)
        # The operator's error is a function of the ocean, and persists as long.
        time_scale = sound_speed.dynamics.median_time_scale if sound_speed.dynamics else 0.0
        model_error_count = sum(term.error_mode_count for term in terms)
        ordered[MODEL_ERROR] = Prior.from_std(np.ones(model_error_count), time_scale)
        ordered |= nonlinear | {SOUND_SPEED: sound_speed}
        return cls({name: p for name, p in ordered.items() if p.size}, terms, is_robust, device)

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """Block name → its indices in the state vector."""
        stops = accumulate(prior.size for prior in self.priors.values())
        pairs = zip(self.priors.items(), stops, strict=True)
        return {name: slice(stop - prior.size, stop) for (name, prior), stop in pairs}

    @property
    def size(self) -> int:
        """The number of unknowns in one slice."""
        return self.blocks[SOUND_SPEED].stop

    @property
    def physical_blocks(self) -> list[str]:
        """The blocks of the terms, without those of the error modes."""
        return [name for name in self.priors if name not in (PICK_ERROR, MODEL_ERROR)]

    @property
    def static_blocks(self) -> list[str]:
        """The blocks that all slices share."""
        return [name for name, p in self.priors.items() if p.dynamics and p.dynamics.is_static]

    @property
    def has_wave_error(self) -> bool:
        return any(term.has_wave_error for term in self.terms)

    @property
    def scaled_blocks(self) -> list[str]:
        """The blocks whose prior variance each slice estimates."""
        return [name for name, p in self.priors.items() if p.has_free_scale and not p.dynamics]

    @property
    def nonlinear_indices(self) -> slice:
        """The trailing indices that hold the sound speed and the blocks of nonlinear terms."""
        names = [name for term in self.terms if term.probe_count for name in term.priors]
        names += [name for name, prior in self.priors.items() if prior.has_free_scale]
        return slice(min(self.blocks[name].start for name in (*names, SOUND_SPEED)), self.size)

    def split_state(self, x: Tensor) -> State:
        """Split (…, size) state vectors into their blocks."""
        return {name: x[..., block] for name, block in self.blocks.items()}

    def build_initial(self, slice_count: int, marginals: Mapping[str, Gaussian]) -> Gaussian:
        """Build a starting distribution: the given `marginals`, and N(0, I) for other blocks."""
        initial = Gaussian.from_std(torch.zeros(slice_count, self.size), 1.0)
        for name, marginal in marginals.items():
            block = self.blocks[name]
            initial.mean[:, block] = marginal.mean
            initial.precision_cholesky[:, block, block] = marginal.precision_cholesky
        return initial

    def predict(self, x: Tensor, picks: Picks, terms: Sequence[Term] | None = None) -> Tensor:
        """Compute the (slice, slot) sum of `terms`, by default all, at (slice, size) states."""
        state, picks = self.split_state(x.to(self.device)[:, None]), picks.to(self.device)
        total = None
        for term in self.terms if terms is None else terms:
            remaining = picks if total is None else replace(picks, times=picks.times - total)
            times = term.predict(state, remaining)[:, 0]
            total = times if total is None else total + times
        assert total is not None
        return total.to(x.device)

    def linearize(self, x: Tensor, picks: Picks) -> list[Linearization]:
        """Linearize each term, and then the error modes. `x` and `picks` are on `device`."""
        state, linearizations = self.split_state(x), []
        for term in self.terms:
            linearizations.append(term.linearize(state, picks))
            picks = replace(picks, times=picks.times - linearizations[-1].times)
        model_modes = [one.error_modes for one in linearizations if one.error_modes is not None]
        for name, modes in ((PICK_ERROR, [picks.error_modes]), (MODEL_ERROR, model_modes)):
            if name in self.blocks:
                jacobian = torch.cat(modes, dim=2)
                times = (jacobian @ state[name][..., None].float())[..., 0].double()
                linearizations.append(Linearization(times, {name: jacobian}))
        return linearizations

    def compute_weights(
        self, standardized: Tensor, degrees_of_freedom: Tensor | float = ROBUST_DEGREES_OF_FREEDOM
    ) -> Tensor:
        """Compute the fraction of its Gaussian weight that a pick keeps, given its residual."""
        if self.is_robust:
            return compute_robust_weights(standardized, degrees_of_freedom)
        return torch.ones_like(standardized)

    def compute_penalty(self, x: Tensor) -> Tensor:
        """Compute −ln p(x) of each slice up to a constant, ignoring correlation between slices."""
        penalties = [
            self.priors[name].compute_penalty(z) for name, z in self.split_state(x).items()
        ]
        return torch.stack(penalties).sum(dim=0)

    def add_regularizers(
        self, likelihood: InformationForm, x: Tensor, prior_variances: Tensor | None = None
    ) -> InformationForm:
        """Multiply `likelihood` by the quadratic approximation at `x` of all regularizers.

        It also gets the factor that turns N(0, I) into a prior with these `prior_variances`.
        """
        if self.scaled_blocks and prior_variances is not None:
            likelihood = likelihood.add_standard_normal(1 / prior_variances - 1)
        elif any(prior.regularizers for prior in self.priors.values()):
            likelihood = InformationForm.concatenate_batches([likelihood])  # a copy
        for name, block in self.blocks.items():
            for regularizer in self.priors[name].regularizers:
                likelihood.add_to_block(block, regularizer.compute_information(x[:, block]))
        return likelihood

    def apply_distributions(self, posterior: Gaussian, rows: Tensor) -> None:
        """In the slices `rows`, replace N(0, I) in `posterior` by each block's distribution."""
        for name, block in self.blocks.items():
            if (distribution := self.priors[name].distribution) and len(rows):
                joint = posterior[rows]
                information = joint.compute_marginal(block).compute_information_form()
                marginal = distribution.compute_posterior(information.add_standard_normal(-1))
                posterior[rows] = joint.replace_marginal(block, marginal)
