import numpy
from oracle import Case, cplx, real, reseed

reseed(31)


def einsum(subscripts, *shapes, make=real, **options):
    return Case("einsum", lambda np, *xs: np.einsum(subscripts, *xs, **options), *(make(*shape) for shape in shapes))


def through_views(np, a, v):
    np.einsum("ii->i", a)[...] *= v
    np.einsum("ij->ji", a)[0] += v
    np.einsum("ij", a)[1, 1] = v[0]
    return a


def not_a_view(np, a):
    np.einsum("ij->i", a)[...] = 0
    return a


CASES = [
    einsum("ij,jk", (2, 3), (3, 4), make=cplx),
    einsum("ba, aB ", (2, 3), (3, 4)),
    einsum("i,i", (3,), (3,)),
    einsum("i,j->ji", (3,), (2,)),
    einsum("bi,bi->b", (2, 3), (2, 3)),
    einsum("bhqd,bkhd->bqhk", (2, 3, 4, 2), (2, 5, 3, 2)),
    einsum("ijk,kl->l", (2, 3, 4), (4, 2)),
    einsum("ii", (3, 3)),
    einsum("iji->ji", (3, 2, 3)),
    einsum("iij,jkk->ik", (2, 2, 3), (3, 4, 4), make=cplx),
    einsum("...ij,...jk->...ik", (5, 1, 2, 3), (4, 3, 2)),
    einsum("i...j,j...", (2, 4, 3), (3, 5, 1)),
    einsum("...ii->...i", (2, 3, 3)),
    einsum("ij,ij->", (1, 3), (2, 3)),
    einsum("ij,jk->ik", (1, 1), (3, 2)),
    einsum(",i,->i", (), (3,), ()),
    einsum("->", ()),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum("i,ij,jk,kl,l", (2,), (2, 3), (3, 4), (4, 2), (2,), optimize=True),
    einsum("ia,ib,ic->abc", (3, 2), (3, 2), (3, 4), optimize=["einsum_path", (1, 2), (0, 1)]),
    einsum("ij,jk", (2, 3), (3, 2), dtype=complex, order="F", casting="same_kind"),
    Case(
        "einsum",
        lambda np, a, b: (np.einsum(a, [0, 27], b, [27, 2]), np.einsum(a, [..., 1], b, [1, 0], [0, ...])),
        real(2, 3),
        cplx(3, 4),
    ),
    Case("einsum", lambda np, a, out: (np.einsum("ij,kj", a, a, out=out), out), real(2, 3), real(2, 2)),
    Case("einsum", lambda np, a: np.einsum("ij->ji", a, out=a), real(1, 1)),
    Case("einsum", lambda np, a: np.einsum("i,i,", [a[0], 2.0], a, 3.0), real(2)),
    Case("einsum", through_views, real(3, 3), real(3)),
    Case("einsum", not_a_view, real(3, 1)),
]

VALUES = [
    Case("einsum", lambda np, a: (np.einsum("ij->i", a), np.einsum("ij,ij->i", a, a), np.einsum("ij,jk", a, a)), a)
    for a in (numpy.int8([[100, 100], [3, 4]]), [[True, True], [False, False]])
]

INVALID = [
    einsum("ij,jk", (2, 3), (4, 2)),
    einsum("ii", (2, 3)),
    einsum("ii,i", (1, 3), (3,)),
    einsum("ij->k", (2, 3)),
    einsum("ij->ii", (2, 2)),
    einsum("i", (2, 3)),
    einsum("i,i", (2,)),
    einsum("..i", (2,)),
    einsum("...i->i", (2, 3)),
    einsum("i,i", (2,), (2,), dtype=int),
    einsum("i,i", (2,), (2,), unknown=1),
    Case("einsum", lambda np, a: np.einsum(a, [60]), real(2)),
    Case("einsum", lambda np, a, out: np.einsum("ij->i", a, out=out), real(2, 3), real(3)),
]
