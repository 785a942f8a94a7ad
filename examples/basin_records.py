"""Write the receptions of the case `basin` as WAV files of an m-sequence, 10 dB under the noise."""

import numpy as np
import xarray as xr
from scipy.io import wavfile
from scipy.signal import max_len_seq

CARRIER_HZ, CYCLE_COUNT, DEGREE = 250, 3, 9
SAMPLING_RATE_HZ, PERIOD_COUNT, START_S, SNR_DB = 1000, 4, 172.0, -10

rng, responses = np.random.default_rng(0), xr.load_dataset("basin/responses.nc")
digits = 1.0 - 2 * max_len_seq(DEGREE)[0]
envelope = np.exp(1j * np.arctan(len(digits) ** 0.5) * digits)
envelope = envelope.repeat(CYCLE_COUNT * SAMPLING_RATE_HZ // CARRIER_HZ)
frequencies = np.fft.fftfreq(len(envelope), 1 / SAMPLING_RATE_HZ)
in_band = abs(frequencies) < CARRIER_HZ / CYCLE_COUNT
frequencies, spectrum = frequencies[in_band], np.fft.fft(envelope)[in_band]
to_frequency = np.exp(-2j * np.pi * np.outer(responses["delay"], frequencies))
carrier = np.exp(
    2j * np.pi * CARRIER_HZ / SAMPLING_RATE_HZ * np.arange(PERIOD_COUNT * len(envelope))
)

for index in range(responses.sizes["time"]):
    one = responses.isel(time=index, source=0)
    transfer = (one["response_real"] - 1j * one["response_imag"]).values @ to_frequency
    delay = one["start_time"].item() - START_S
    received = np.zeros((len(transfer), len(envelope)), complex)
    received[:, in_band] = transfer * spectrum * np.exp(-2j * np.pi * frequencies * delay)
    signal = (np.tile(np.fft.ifft(received), PERIOD_COUNT) * carrier).real
    record = signal / signal.std() * 10 ** (SNR_DB / 20) + rng.standard_normal(signal.shape)
    wavfile.write(f"basin/{index:02}.wav", SAMPLING_RATE_HZ, (3000 * record.T).astype(np.int16))
xr.Dataset(coords=responses.drop_dims("delay").coords, attrs={"earth": "flat"}).to_netcdf(
    "basin/moorings.nc"
)
