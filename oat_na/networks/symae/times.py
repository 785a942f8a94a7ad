"""Redatuming travel times.

The SymAE is trained on simulated ocean states, with the observed differences between pings added
as nuisance. The nuisance-free state is known for these, so it can be the reference instance, and
the error of redatuming can be measured.
"""

from dataclasses import replace

import torch
import xarray as xr
from torch import Tensor, nn

from oat_na.core.decomposition import compute_principal_components
from oat_na.core.errors import InputError
from oat_na.core.gaussian import InformationForm
from oat_na.core.observations import Observations
from oat_na.core.ray_checks import match_rays
from oat_na.core.rays import Rays
from oat_na.core.recipe import SymaeSettings
from oat_na.networks.bundle import ModelBundle
from oat_na.networks.symae.network import SymAE, compute_masked_mse, get_reference_instance
from oat_na.signal.stacking import PingStack, build_stacked_dataset, decompose_pings

# These bound the time and memory of training.
OCEAN_FEATURE_COUNT = 128  # principal components, besides one for each nuisance pattern
STATE_COUNT = 12_000  # simulated ocean states
TRAINING_STATE_COUNT = 10_800  # the remaining states calibrate the result and measure its error
PCA_STATE_COUNT = 1500
MAX_MASK_COUNT = 24  # observed masks of missing rays that are applied to the states
BATCH_GROUP_COUNT = 32
BATCH_PING_COUNT = 8
MAX_CALIBRATION_PING_COUNT = 32
INFERENCE_BATCH_SIZE = 1000  # groups

ERROR_INFLATION = 2.0  # on the measured error, because inversion uses the same prior again
DEFAULT_PICK_VARIANCE_S2 = 1e-8  # (0.1 ms)², if the pings give no estimate
MAX_ERROR_SCALE_TO_RMS = 3  # keeps the surrogate's outliers from dominating the components


class TimesSymAE(nn.Module):
    """A SymAE for the travel times of fixed rays, which operates on their principal components.

    Attributes
    ----------
    ray_endpoints, ray_counts, flat_earth
        The fields of the `Rays` used in training.
    offset
        Each ray's reference time, in seconds.
    components
        The (feature, ray) principal components, scaled by their standard deviations, in seconds.
    residual_variance
        Each ray's variance outside `components`, including pick noise, in s².
    patterns
        The orthonormal (pattern, ray) directions in which pings differ.
    nuisance_modes
        The (pattern, ray) error modes of a group's mean before redatuming, in seconds.
    error_modes
        The error modes that remain after redatuming, in seconds.
    calibration
        The (pattern, pattern) regression of the true correction on the network's, which removes
        corrections that are only noise.
    """

    ray_endpoints: Tensor
    ray_counts: Tensor
    flat_earth: Tensor
    offset: Tensor
    components: Tensor
    residual_variance: Tensor
    patterns: Tensor
    nuisance_modes: Tensor
    error_modes: Tensor
    calibration: Tensor

    def __init__(self, settings: SymaeSettings, **buffers: Tensor) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self.network = SymAE((len(self.components),), settings)

    @classmethod
    def fit(cls, arrivals: Observations, model: ModelBundle, settings: SymaeSettings) -> TimesSymAE:
        """Train on the nuisance of repeated pings, using torch's global random state.

        Parameters
        ----------
        arrivals
            Travel times with several pings in a slice.
        model
            Its prior and network surrogate simulate the ocean states.
        settings
            The architecture and training schedule.

        Returns
        -------
        TimesSymAE
            For the rays of `arrivals`. The network is not trained if the pings have no patterns.
        """
        stack = decompose_pings(arrivals)
        offset, states = _simulate_states(model, arrivals)
        nuisance_modes = stack.modes.float()
        singular_values, directions = compute_principal_components(
            torch.cat([states[:PCA_STATE_COUNT] / PCA_STATE_COUNT**0.5, nuisance_modes]),
            OCEAN_FEATURE_COUNT + len(nuisance_modes),
        )
        components = singular_values[:, None] * directions
        total_variance = states.var(dim=0) + nuisance_modes.square().sum(dim=0)
        unexplained = (total_variance - components.square().sum(dim=0)).abs()
        pick_variance = stack.std.square().nanmedian().nan_to_num(DEFAULT_PICK_VARIANCE_S2).float()
        symae = cls(
            settings,
            ray_endpoints=torch.tensor(arrivals.rays.endpoints),
            ray_counts=torch.tensor(arrivals.rays.counts),
            flat_earth=torch.tensor(arrivals.rays.flat_earth),
            offset=offset,
            components=components,
            residual_variance=unexplained.minimum(unexplained.median()) + pick_variance,
            patterns=stack.patterns.contiguous(),
            nuisance_modes=stack.modes.contiguous(),
            error_modes=stack.modes.clone(),
            calibration=torch.eye(len(stack.patterns)).double(),
        )
        if len(stack.patterns):
            sampler = _GroupSampler(symae, stack, states)
            symae.network.fit(lambda: symae._compute_batch_loss(sampler))
            symae._fit_calibration(sampler)
        return symae

    @torch.no_grad()
    def redatum(self, arrivals: Observations, reference: tuple[int, int] | None) -> xr.Dataset:
        """Compute each slice's travel times under the nuisance of one reference ping.

        Parameters
        ----------
        arrivals
            Travel times of any subset of the rays used in training.
        reference
            The zero-based (slice, ping). None removes the nuisance.

        Returns
        -------
        xr.Dataset
            An arrivals dataset without a ping dimension, with error modes, in seconds.
        """
        rays = Rays.from_section(
            self.ray_endpoints.numpy(), self.ray_counts.numpy(), bool(self.flat_earth)
        )
        ray_index = torch.from_numpy(match_rays(rays, arrivals.rays, arrivals.name, "the SymAE"))
        patterns = torch.linalg.qr(self.patterns[:, ray_index].T).Q.T
        stack = decompose_pings(arrivals, patterns)
        anomalies = torch.full((len(arrivals), len(self.offset)), torch.nan)
        anomalies[:, ray_index] = (stack.times - self.offset[ray_index]).float()
        groups = []
        for anomaly, amplitudes in zip(anomalies, stack.amplitudes, strict=True):
            pings = anomaly.repeat(len(amplitudes), 1)
            pings[:, ray_index] += (amplitudes @ patterns).float()
            features = self.compute_features(pings.nan_to_num(), anomaly.isfinite())
            groups.append(features.where(pings.isfinite().any(dim=1, keepdim=True), torch.nan))

        instance, error_modes = torch.zeros(len(self.components)), self.error_modes
        if reference is not None:
            instance = get_reference_instance(groups, reference, arrivals.name)
            error_modes = torch.cat([error_modes, self.nuisance_modes * stack.counts.max().sqrt()])
        batches = torch.stack(groups).split(INFERENCE_BATCH_SIZE)
        correction = torch.cat([self._compute_correction(batch, instance) for batch in batches])
        stack = replace(stack, times=stack.times + (correction @ self.patterns)[:, ray_index])
        return build_stacked_dataset(arrivals, stack, error_modes[:, ray_index])

    def compute_features(self, anomalies: Tensor, is_observed: Tensor) -> Tensor:
        """Estimate the component amplitudes by their posterior mean, and scale them.

        Parameters
        ----------
        anomalies
            Finite (instance, ray) times minus `offset`, in seconds.
        is_observed
            The mask of the rays to use, which all instances share.

        Returns
        -------
        Tensor
            The (instance, feature) input of the network, which is linear in `anomalies`.
        """
        weights = (is_observed & self.offset.isfinite()) / self.residual_variance
        likelihood = InformationForm.from_linear_model(
            self.components.T.double(), anomalies, weights
        )
        posterior = likelihood.add_standard_normal()
        # The instances share one precision matrix, which `posterior.solve` would copy for each.
        mean = torch.linalg.solve(posterior.precision, posterior.information_vector.T).T
        return mean.float() * self._feature_gain

    @property
    def _feature_gain(self) -> Tensor:
        """The geometric mean of equal weights and the components' true amplitudes."""
        gain = self.components.norm(dim=1).sqrt()
        return gain / gain.square().mean().sqrt()

    def _compute_correction(self, groups: Tensor, reference: Tensor) -> Tensor:
        """Compute the pattern amplitudes that give each group's mean the nuisance of `reference`.

        Only differences between decodings are used, and only along the patterns, so detail that
        the codes cannot represent is preserved.
        """
        references = torch.stack([torch.zeros_like(reference), reference])
        references = torch.cat([references.expand(len(groups), -1, -1), groups], dim=1)
        decoded = self.network(groups, references) / self._feature_gain
        clean, virtual = decoded[:, 0], decoded[:, 1]
        group_mean = decoded[:, 2:].where(groups.isfinite(), torch.nan).nanmean(dim=1)
        projection = self.components.double() @ self.patterns.T
        nuisance_removal = (clean - group_mean).double() @ projection @ self.calibration
        return nuisance_removal + (virtual - clean).double() @ projection

    def _compute_batch_loss(self, sampler: _GroupSampler) -> Tensor:
        """Reconstruct each ping, and decode the clean state from two nuisance-free references."""
        rows = torch.randint(TRAINING_STATE_COUNT, (BATCH_GROUP_COUNT,))
        groups, _ = sampler.sample_groups(rows, BATCH_PING_COUNT)
        clean = sampler.clean_features[rows, None]
        references = torch.cat([groups, torch.zeros_like(clean), clean.roll(1, 0)], dim=1)
        targets = torch.cat([groups, clean, clean], dim=1)
        return compute_masked_mse(self.network(groups, references), targets)

    def _fit_calibration(self, sampler: _GroupSampler) -> None:
        """Set `calibration` and `error_modes` from the states that training did not use."""
        ping_count = min(int(sampler.group_sizes.max()), MAX_CALIBRATION_PING_COUNT)
        rows = torch.arange(TRAINING_STATE_COUNT, STATE_COUNT)
        groups, amplitudes = sampler.sample_groups(rows, ping_count)
        correction = self._compute_correction(groups, torch.zeros(len(self.components)))
        mean_nuisance = amplitudes.nanmean(dim=1)
        self.calibration[:] = -torch.linalg.pinv(correction) @ mean_nuisance.double()
        error = mean_nuisance + correction @ self.calibration
        error = error * amplitudes.isfinite().sum(dim=1).sqrt()  # as for a group of one ping
        covariance_factor = torch.linalg.qr(error / len(error) ** 0.5).R
        self.error_modes[:] = ERROR_INFLATION * covariance_factor @ self.patterns


class _GroupSampler:
    """Builds groups of pings from simulated states and the nuisance observed in `stack`."""

    def __init__(self, symae: TimesSymAE, stack: PingStack, states: Tensor) -> None:
        masks = stack.times.isfinite()
        masks = masks[masks.any(dim=1)]
        masks = masks[torch.randperm(len(masks))[:MAX_MASK_COUNT]]
        self.mask_index = torch.arange(len(states)) % len(masks)

        states = states + stack.std.nanmedian().nan_to_num().float() * torch.randn_like(states)
        self.clean_features = torch.empty(len(states), len(symae.components))
        for index, mask in enumerate(masks):
            rows = self.mask_index == index
            self.clean_features[rows] = symae.compute_features(states[rows], mask)
        self.pattern_features = torch.stack(
            [symae.compute_features(symae.patterns, mask) for mask in masks]
        )

        is_repeated = stack.present & (stack.counts > 1)[:, None]
        self.observed_amplitudes = stack.amplitudes[is_repeated].float()
        self.group_sizes = stack.counts[stack.counts > 0]
        # The nuisance that a group's pings share, because consecutive pings are correlated.
        shared_variance = (
            stack.variance * (stack.correlation_length - 1) / self.group_sizes.float().mean()
        )
        self.shared_std = shared_variance.sqrt().float()

    def sample_groups(self, rows: Tensor, ping_count: int) -> tuple[Tensor, Tensor]:
        """Draw one group for each state in `rows`, padded with NaN to `ping_count` pings.

        Returns its (group, ping, feature) features and (group, ping, pattern) amplitudes.
        """
        group_count = len(rows)
        choices = torch.randint(len(self.observed_amplitudes), (group_count, ping_count))
        amplitudes = self.observed_amplitudes[choices]
        amplitudes += self.shared_std * torch.randn(group_count, 1, len(self.shared_std))
        sizes = self.group_sizes[torch.randint(len(self.group_sizes), (group_count, 1))]
        amplitudes[torch.arange(ping_count) >= sizes] = torch.nan
        nuisance = amplitudes @ self.pattern_features[self.mask_index[rows]]
        return self.clean_features[rows, None] + nuisance, amplitudes


@torch.no_grad()
def _simulate_states(model: ModelBundle, arrivals: Observations) -> tuple[Tensor, Tensor]:
    """Return each ray's reference time, and (state, ray) anomalies drawn from the prior, in s.

    Each state is scaled by a factor from 0.5 to 1.5, and includes a draw of the surrogate's error.
    """
    ray_index = match_rays(model.rays, arrivals.rays, arrivals.name, "the model")
    if "network" not in model.surrogates:
        raise InputError("the model is of first arrivals, and has no network; redatum without it")
    surrogate, basis = model.surrogates["network"], model.prior.basis
    coefficients = torch.randn(STATE_COUNT, len(basis)) * (0.5 + torch.rand(STATE_COUNT, 1))
    features = coefficients @ surrogate.compute_features(basis)
    times, error_scale = surrogate.predict_with_error_scale(features)
    error_scale = error_scale.clamp(max=MAX_ERROR_SCALE_TO_RMS * surrogate.error_rms)
    error = torch.randn_like(times) * surrogate.error_std
    error += torch.randn(STATE_COUNT, surrogate.error_modes.shape[1]) @ surrogate.error_modes.T
    return surrogate.offset[ray_index], (times + error_scale * error)[:, ray_index]
