"""Restricted Hartree-Fock energy of helium in a basis of s-type Gaussians, with a radial moment by quadrature."""

from math import pi

Z = 2


def inputs(rng):
    return (rng.normal([-0.6, 1.4], 0.05),)


def loss(np, log_exponents):
    alphas = sorted(np.exp(log_exponents), reverse=True)
    n = len(alphas)
    S, H = np.zeros((2, n, n))
    for i, j in np.ndindex(n, n):
        if j > i:
            continue
        p = alphas[i] + alphas[j]
        S[i][j] = S[j][i] = pow(pi / p, 1.5)
        H[i, j] = H[j, i] = 3 * alphas[i] * alphas[j] / p * S[i, j] - 2 * pi * Z / p
    sums = np.add.outer(alphas, alphas)
    eri = 2 * pi**2.5 / (np.multiply.outer(sums, sums) * np.sqrt(sums[..., None, None] + sums))

    s, U = np.linalg.eigh(S)
    X = np.linalg.multi_dot([U, np.diagflat(s**-0.5), U.T])
    D, energies = np.zeros_like(S), []
    while len(energies) < 4:
        F = H + 2 * np.einsum("pqrs,rs", eri, D) - np.einsum("prqs,rs->pq", eri, D, optimize=True)
        energies.append(np.trace(D @ (H + F)))
        levels, vectors = np.linalg.eigh(X.T @ F @ X)
        occupied = (X @ vectors)[:, levels.argsort()[: Z // 2]]
        D[:] = occupied @ occupied.T

    nodes, weights = np.polynomial.legendre.leggauss(6)
    r = 1.5 * (nodes + 1)
    basis = np.column_stack([np.exp(-a * r**2) for a in alphas])
    density = np.sum(basis.dot(D) * basis, -1)
    laguerre = np.polynomial.laguerre.lagval(alphas[-1] * r, [0, 1, 0.5])
    return energies[-1] + np.dot(weights, r**2 * density * laguerre)
