"""Next-token loss of one causal self-attention block over padded sequences."""


def inputs(rng):
    embedding = 0.7 * rng.standard_normal((11, 8))
    weights = 0.4 * rng.standard_normal((4, 8, 8))
    tokens = rng.integers(1, 11, (3, 7))
    tokens[0, 5:] = 0
    tokens[2, 4:] = 0
    return embedding, weights, tokens.tolist(), 2


def loss(np, embedding, weights, tokens, heads):
    tokens = np.array(tokens)
    source, target = tokens[:, :-1], tokens[:, 1:]
    x = embedding[source]
    batch, length, dim = x.shape
    h = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((h @ w).reshape(batch, length, heads, -1).swapaxes(1, 2) for w in weights[:3])
    scores = np.einsum("bhqd,bhkd->bhqk", q, k) / np.sqrt(dim // heads)
    causal = np.tril(np.ones((length, length), dtype=bool))
    scores = np.where(causal & (source != 0)[:, None, None, :], scores, -np.inf)
    attn = np.exp(scores - scores.max(axis=-1, keepdims=True))
    attn = attn / attn.sum(axis=-1, keepdims=True)
    x = x + (attn @ v).swapaxes(1, 2).reshape(batch, length, dim) @ weights[3]
    logits = x @ embedding.T
    logp = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    picked = np.take_along_axis(logp, target[..., None], axis=-1).squeeze(-1)
    return -picked[target != 0].mean()
