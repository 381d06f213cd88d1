"""Derivatives of integrals and of solutions of differential equations.

SciPy computes each value. Its steps or nodes are then gone over again on the tapes, with the results pinned to SciPy's
(`steps.py`, `stiff.py`, `trajectory.py`, `nodes.py`), and more finely until the derivative settles (`refining.py`).
`switches.py` finds where a callback changes branch, and `singular.py` where an integrand is singular.
Under `jit` all of that is one call (`sealing.py`), whose callbacks
are compiled (`compiling.py`). `odes.py`, `quadrature.py` and `samples.py` have SciPy's signatures.
"""
