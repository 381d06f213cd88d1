"""minipy's version of `scipy.signal`."""

import scipy.signal as _original

from minipy.scipy import _convolution  # noqa: F401
from minipy.scipy._copies import follow as _follow
from minipy.scipy._filters import recursive as _recursive  # noqa: F401
from minipy.scipy._filters import spectra as _spectra  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

_follow(
    _original,
    """abcd_normalize bilinear bilinear_zpk bode chirp cont2discrete decimate deconvolve dlsim freqresp freqs freqs_zpk
    freqz freqz_zpk gausspulse group_delay iirnotch iirpeak impulse istft lombscargle lp2bp lp2bp_zpk lp2bs
    lp2bs_zpk lp2hp lp2hp_zpk lp2lp lp2lp_zpk lsim normalize sawtooth sos2tf square ss2tf step tf2ss tf2zpk wiener""",
)
_follow(
    _original,
    """bessel buttap butter cheb1ap cheb2ap cheby1 cheby2 ellip firwin freqz_sos iirfilter
    sosfreqz zpk2sos zpk2tf""",
    has_cases=False,
)

__getattr__, __dir__ = _mirror(globals(), _original)
