"""WAV files as hydrophone records, with one channel for each receiver."""

import struct
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.io import wavfile

from oat_na.core.errors import InputError
from oat_na.io.records import UNKNOWN_START_ATTRIBUTE

UINT8_ZERO_LEVEL = 128.0  # 8-bit PCM is unsigned; all other sample formats are signed


def read_wav(path: Path) -> xr.Dataset:
    """Read a WAV file.

    Parameters
    ----------
    path : Path
        The file.

    Returns
    -------
    xr.Dataset
        `pressure(receiver, lag)` in the file's units, with `lag` in s from the first sample.
    """
    try:
        # scipy warns about both metadata chunks, which are harmless, and truncation.
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "Reached EOF prematurely")
            sampling_rate, samples = wavfile.read(path)
    except (ValueError, EOFError, struct.error, UnboundLocalError, wavfile.WavFileWarning) as error:
        raise InputError(f"{path}: is truncated or not a WAV file ({error})") from error
    if not samples.size:
        raise InputError(f"{path}: contains no samples")
    pressure = samples.reshape(len(samples), -1).T
    if samples.dtype == np.uint8:
        pressure = pressure - np.float32(UINT8_ZERO_LEVEL)
    return xr.Dataset(
        {"pressure": (("receiver", "lag"), pressure)},
        coords={"lag": np.arange(len(samples)) / sampling_rate},
        attrs={UNKNOWN_START_ATTRIBUTE: 1},
    )
