"""Flow past a porous block on a D2Q9 lattice."""

import itertools

import numpy

NX, NY = 5, 4
C = numpy.array(list(itertools.product([0, 1, -1], repeat=2)))
W = numpy.array([{0: 4 / 9, 1: 1 / 9, 2: 1 / 36}[c @ c] for c in C])
OPPOSITE = [C.tolist().index((-c).tolist()) for c in C]


def inputs(rng):
    return (rng.normal([0.8, 0.05, 0.3], 0.01),)


def loss(np, knobs):
    tau, inflow, porosity = knobs[0], knobs[1], knobs[2]

    def equilibrium(rho, u):
        cu = 3.0 * np.tensordot(C, u, axes=1)
        return np.einsum("i,xy->ixy", W, rho) * (1 + cu + cu**2 / 2 - 1.5 * (u[0] ** 2 + u[1] ** 2))

    block = np.fromfunction(lambda x, y: (abs(x - 2) < 1) & (y < 2), (NX, NY))
    u = np.fromfunction(lambda d, x, y: (1 - d) * inflow * (1 + 0.1 * np.sin(y)), (2, NX, NY))
    f = equilibrium(np.full((NX, NY), 1.0), u)
    for _ in range(2):
        f[C[:, 0] < 0, -1] = f[C[:, 0] < 0, -2]
        rho = np.add.reduce(f)
        u = np.dot(C.T, f.transpose((1, 0, 2))) / rho
        u[:, 0, :] = np.c_[[inflow, 0]]
        out = f - (f - equilibrium(rho, u)) / tau
        out[:, block] = porosity * out[:, block] + (1 - porosity) * f[OPPOSITE][:, block]
        for i, shift in enumerate(C):
            f[i, ...] = np.roll(out[i], tuple(shift), axis=(0, 1))
    vorticity = np.gradient(u[1], axis=0) - np.gradient(u[0])[1]
    vorticity[block] = np.nan
    return 100 * np.nanstd(vorticity) + np.average(u[0, -2], weights=rho[-2])
