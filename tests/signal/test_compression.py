"""Pulse compression of m-sequences, sweeps and replicas."""

import numpy as np
import pytest
import xarray as xr
from scipy.io import wavfile
from scipy.signal import hilbert

import oat_na
from oat_na import InputError
from oat_na.signal.waveforms import generate_m_sequence
from tests.oceans import build_arrays
from tests.signal.test_picking import PROFILE, build_replica, evaluate_chirp

CARRIER, CYCLES, RATE, DEGREE = 250.0, 2, 2000, 7
DIGITS = generate_m_sequence(DEGREE, None)
PERIOD = len(DIGITS) * CYCLES / CARRIER
CODE = {"degree": DEGREE, "carrier": CARRIER, "cycles": CYCLES}
DELAYS = np.array([6.70013, 6.79071])


def compute_signal(lag, angle=None):
    """Sum the analytic m-sequence's Fourier series over its main lobe."""
    count, angle = len(DIGITS), angle or np.arctan(len(DIGITS) ** 0.5)
    harmonics = np.arange(1 - count, count)
    centres = np.exp(-2j * np.pi * np.outer(harmonics, np.arange(count) + 0.5) / count)
    weights = centres @ np.exp(1j * angle * DIGITS) * np.sinc(harmonics / count) / count
    return np.exp(2j * np.pi * np.outer(lag, CARRIER + harmonics / PERIOD)) @ weights


def build_records(channel_count, noise, period_count=2, range_rate=0.0, angle=None):
    """Return analytic records of two arrivals with random phases, and their geometry."""
    rng, lag = np.random.default_rng(0), 7 + np.arange(round(period_count * PERIOD * RATE)) / RATE
    stretched = lag - range_rate / 1500 * (lag - lag.mean())
    signals = np.array([compute_signal(stretched - delay, angle) for delay in DELAYS])
    values = np.exp(2j * np.pi * rng.random((channel_count, 2))) @ signals
    values += noise * (rng.standard_normal(values.shape) + 1j * rng.standard_normal(values.shape))
    geometry = build_arrays([100], np.linspace(90, 110, channel_count), 10_000)
    return xr.DataArray(values, {"lag": lag}, ("receiver", "lag")), geometry


@pytest.mark.parametrize(("degree", "polynomial"), [(3, None), (12, None), (None, "2033")])
def test_m_sequence_has_two_valued_autocorrelation(degree, polynomial):
    digits = generate_m_sequence(degree, polynomial)
    correlation = [digits @ np.roll(digits, shift) for shift in range(len(digits))]
    assert correlation == [len(digits)] + [-1] * (len(digits) - 1)


def test_errors_reach_cramer_rao_bound_at_any_phase():
    records, geometry = build_records(150, noise=3.0)
    peaks = oat_na.pick(records.real, geometry=geometry, **CODE).squeeze()
    assert peaks.sizes["peak"] == 2
    envelope = compute_signal(lag := records["lag"].values) * np.exp(-2j * np.pi * CARRIER * lag)
    omega = 2 * np.pi * np.fft.fftfreq(len(lag), 1 / RATE)
    bound = 3.0 / np.sqrt(np.sum(abs(omega * np.fft.fft(envelope)) ** 2) / len(lag) / 2)
    assert float((peaks["travel_time"] - DELAYS).std()) == pytest.approx(bound, rel=0.2)
    assert float(peaks["travel_time_std"].median()) == pytest.approx(bound, rel=0.2)


@pytest.mark.parametrize("angle", [45, 90])
def test_iq_wav_with_phase_angle_and_groups_of_periods(tmp_path, angle):
    records, geometry = build_records(2, noise=0.3, period_count=4, angle=np.radians(angle))
    baseband = (records * np.exp(-2j * np.pi * CARRIER * records["lag"])).values[:, ::5]
    wavfile.write(tmp_path / "a.wav", RATE // 5, np.ascontiguousarray(baseband.T).view(float))
    options = CODE | {"iq": True, "periods": 2, "phase_angle": angle, "start": 7}
    peaks = oat_na.pick(
        tmp_path / "a.wav", geometry=geometry, responses=tmp_path / "r.nc", **options
    )
    assert peaks["travel_time"].shape == (2, 1, 2, 2)
    assert abs(peaks["travel_time"] - DELAYS).max() < 3e-4
    assert xr.load_dataset(tmp_path / "r.nc")["response_real"].dims[-1] == "delay"


def test_doppler_search_finds_range_rate():
    records, geometry = build_records(2, noise=1.0, period_count=8, range_rate=1.2)
    peaks = oat_na.pick(records.real, geometry=geometry, doppler=2, **CODE)
    assert abs(peaks["range_rate"] - 1.2).max() < 0.1
    assert abs(peaks["travel_time"] - DELAYS).max() < 4e-4


@pytest.mark.parametrize("period", [None, 0.8])
def test_sweep_gives_no_sidelobe_as_peak(period):
    lag = 6.5 + np.arange(3200) / RATE
    local = (lag - DELAYS[:, None]) % (period or np.inf)
    values = np.sin(2 * np.pi * local.clip(0, 1) * (200 + 300 * local.clip(0, 1))) * (local < 0.5)
    values = [1, 0.3] @ values + 0.1 * np.random.default_rng(0).standard_normal(len(lag))
    records = xr.DataArray([values], {"lag": lag}, ("receiver", "lag"))
    geometry = build_arrays([100], [100], 10_000)
    peaks = oat_na.pick(records, geometry=geometry, sweep=(200, 500, 0.5), period=period)
    np.testing.assert_allclose(peaks["travel_time"].squeeze(), DELAYS, atol=2e-4)


@pytest.mark.parametrize("phase", [1.5, 3.0, 4.4])
def test_labels_do_not_depend_on_carrier_phase(phase):
    geometry = build_arrays([100], [150, 300], 1000)
    records = oat_na.synthesize(PROFILE, geometry, build_replica(), lags=(0.6, 0.9), snr=20)
    records["pressure"].values = (hilbert(records["pressure"].values) * np.exp(1j * phase)).real
    expected = oat_na.simulate(PROFILE, geometry)["travel_time"]
    actual = oat_na.pick(records, build_replica())["travel_time"]
    np.testing.assert_allclose(actual, expected, atol=3e-5)


def test_lone_bottom_bounce_gets_no_label():
    geometry = build_arrays([100], [150, 300], 1000)
    records = oat_na.synthesize(PROFILE, geometry, build_replica(), lags=(0.6, 0.9))
    pressure = records["pressure"].values
    pressure[..., 0, :] = evaluate_chirp(records["lag"].values - np.hypot(1000, 350) / 1500) / 1000
    pressure += 1e-5 * np.random.default_rng(0).standard_normal(pressure.shape)
    times = oat_na.pick(records, build_replica())["travel_time"].squeeze()
    assert times.notnull().values.tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one signal"),
        ({"degree": 7}, "needs carrier and cycles"),
        (CODE | {"degree": None, "polynomial": "2001"}, "not primitive"),
        (CODE | {"periods": 3}, "less than 3 periods"),
        (CODE | {"carrier": 5000, "cycles": 40}, "too slowly"),
        ({"sweep": (200, 500, 0.5), "periods": 2}, "periods needs period"),
    ],
)
def test_invalid_signal_is_refused(options, message):
    records, geometry = build_records(1, noise=1.0)
    with pytest.raises(InputError, match=message):
        oat_na.pick(records.real, geometry=geometry, **options)
