"""Energy, entanglement and a quench of a short Heisenberg chain, by exact diagonalisation."""

import math
from functools import reduce

L = 3
PAULI = {"x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}


def inputs(rng):
    return (rng.normal([1.0, 0.8, 0.6, 0.5, -0.3, 0.2, 0.4], 0.05),)


def loss(np, couplings):
    def site(axis, i):
        factors = [np.identity(2)] * L
        factors[i] = 0.5 * np.array(PAULI[axis], dtype=complex)
        return reduce(np.kron, factors)

    Jx, Jy, Jz, *fields, tilt = couplings
    H = np.zeros((2**L, 2**L), dtype=np.complex128)
    for i in range(L - 1):
        for axis, J in zip("xyz", (Jx, Jy, Jz), strict=True):
            H += J * site(axis, i).dot(site(axis, i + 1))
    H -= sum(h * site("z", i) for i, h in enumerate(fields))
    H += tilt * site("y", 0)
    assert np.allclose(H, H.conj().T), "H is not Hermitian"

    E, V = np.linalg.eigh(H)
    psi = V[:, np.argmin(E)]
    schmidt = np.linalg.svd(psi.reshape(2, -1), compute_uv=False) ** 2
    entropy = -sum(p * np.log2(p) for p in schmidt if p > 1e-12)

    neel = np.zeros(2**L, complex)
    neel[int("010", 2)] = 1
    later = V @ np.diag(np.exp(-1j * E * math.pi / 4)) @ np.conjugate(np.transpose(V)) @ neel
    magnetisation = np.real_if_close(np.vdot(later, site("z", 1) @ later), tol=1000)
    return np.float64(E[0]) + entropy + magnetisation + abs(later[2]) ** 2
