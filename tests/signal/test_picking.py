import numpy as np
import pytest
import xarray as xr
from scipy.io import wavfile
from scipy.signal import chirp

import oat_na
from oat_na import InputError
from tests.oceans import build_arrays, build_profile

PROFILE = build_profile([0, 500], [1500, 1500])


def evaluate_chirp(lag):
    """Return a Hann-windowed linear chirp from 300 to 1300 Hz that lasts 50 ms."""
    return chirp(lag, 300, 0.05, 1300) * np.sin(np.pi * lag.clip(0, 0.05) / 0.05) ** 2


def build_replica(sampling_rate=4000):
    lag = np.arange(0, 0.05, 1 / sampling_rate)
    return xr.DataArray(evaluate_chirp(lag), {"lag": lag})


def test_synthesize_delays_amplitudes_and_polarities():
    geometry = build_arrays([100], [200], 1000)
    records = oat_na.synthesize(PROFILE, geometry, build_replica(), lags=(0.6, 0.8))
    direct, surface = (
        evaluate_chirp(records["lag"].values - length / 1500) / length
        for length in (np.hypot(1000, 100), np.hypot(1000, 300))
    )
    np.testing.assert_allclose(records["pressure"].squeeze(), direct - surface, atol=0.05 / 1000)


@pytest.mark.parametrize("snr", [0, 20])
def test_pick_subsample_accuracy_and_calibrated_std(snr):
    geometry = build_arrays([40, 200], np.linspace(40, 450, 60), 1000)
    records = oat_na.synthesize(PROFILE, geometry, build_replica(), lags=(0.6, 0.9), snr=snr)
    picks = oat_na.pick(records, build_replica())
    error = picks["travel_time"] - oat_na.simulate(PROFILE, geometry)["travel_time"]
    assert error.notnull().all() and error.std() < 0.5 / 4000 * 10 ** (-snr / 20)
    assert float((error / picks["travel_time_std"]).std()) == pytest.approx(1, abs=0.3)


def test_pick_wav_files_with_different_sampling_rates(tmp_path):
    geometry = build_arrays([100], [150, 300], 1000)
    records = oat_na.synthesize(PROFILE, geometry, build_replica(8000), lags=(0.5, 0.9), snr=20)
    record_path, replica_path = tmp_path / "record.wav", tmp_path / "replica.wav"
    samples = 1e7 * records["pressure"].squeeze().T.values
    wavfile.write(record_path, 8000, samples.astype(np.int16))
    wavfile.write(replica_path, 6000, build_replica(6000).values.astype(np.float32))

    picks = oat_na.pick([record_path] * 2, replica_path, geometry=geometry, start=0.5)
    assert picks.sizes["sample"] == 2
    expected = oat_na.simulate(PROFILE, geometry)["travel_time"][0]
    np.testing.assert_allclose(picks["travel_time"][1], expected, atol=2e-5)
    with pytest.raises(InputError, match=r"not found between the lags 0\.626"):
        oat_na.pick(record_path, replica_path, geometry=geometry)


def test_pick_skips_noise_only_file_and_rejects_truncated_file(tmp_path):
    geometry, replica = build_arrays([100], [150], 1000), build_replica()
    records = oat_na.synthesize(PROFILE, geometry, replica, lags=(0, 0.9), snr=20)
    paths = [tmp_path / "a.wav", tmp_path / "b.wav"]
    wavfile.write(paths[0], 4000, records["pressure"].values.ravel())
    wavfile.write(paths[1], 4000, np.random.default_rng(0).normal(size=3600))
    times = oat_na.pick(paths, replica, geometry=geometry)["travel_time"]
    assert times.count(times.dims[1:]).values.tolist() == [2, 0]

    for byte_count in (25_000, 58, 20):
        paths[1].write_bytes(paths[0].read_bytes()[:byte_count])
        with pytest.raises(InputError, match=r"b\.wav: is truncated"):
            oat_na.pick(paths, replica, geometry=geometry)


def test_pick_rejects_empty_records():
    with pytest.raises(InputError, match="records is an empty sequence"):
        oat_na.pick([], build_replica())
