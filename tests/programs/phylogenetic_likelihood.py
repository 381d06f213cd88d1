"""Felsenstein's pruning on a small tree, with a molecular clock that is a Chebyshev series in time."""

SEQUENCES = {"human": "ACGTA-", "chimp": "ACGTTC", "gorilla": "AAGTTC"}
TREE = (("human", "chimp"), "gorilla")


def inputs(rng):
    return (rng.normal([0.2, 0.3, 0.1, 0.4, 1.0, 2.0, 0.7, 1.3, 2.5, 0.9, 0.1, -0.2, 0.3, 0.1], 0.02),)


def loss(np, theta):
    lengths, exchange, logits, drift = iter(theta[:4]), theta[4:10], theta[10:13], theta[-1]
    pi = np.exp(np.insert(logits, 0, 0))
    pi = pi / np.sum(pi)
    Q = np.zeros((4, 4))
    Q[np.triu_indices(4, k=1)] = exchange
    Q += Q.T
    Q *= pi
    np.fill_diagonal(Q, -Q.sum(axis=1))
    Q /= -np.dot(pi, Q.diagonal())
    values, vectors = np.linalg.eig(Q)
    inverse = np.linalg.inv(vectors)
    clock = np.polynomial.Chebyshev([1, drift, 0.05], domain=[0, 2]).integ(lbnd=0)

    def partial(node):
        if isinstance(node, str):
            letters = np.array(list(SEQUENCES[node]))
            table = (letters[:, None] == np.array(list("ACGT"))).astype(float)
            table[letters == "-"] = 1
            return table
        messages = []
        for child in node:
            P = np.real((vectors * np.exp(values * clock(next(lengths)))).dot(inverse))
            messages.append(np.apply_along_axis(P.dot, 1, partial(child)))
        return np.prod(messages, axis=0)

    sites = partial(TREE) @ pi
    constant = np.fromiter((len(set(column)) == 1 for column in zip(*SEQUENCES.values(), strict=True)), bool)
    return -np.logaddexp(np.log(0.8 * sites), np.where(constant, np.log(0.05), -np.inf)).sum()
