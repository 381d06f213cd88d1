"""Robust reprojection error of two cameras with radial distortion."""

from types import SimpleNamespace

import numpy


def inputs(rng):
    cameras = rng.normal([0.1, -0.2, 0.1, 0, 0, 4], 0.1, (2, 6))
    seen = numpy.array([(c, p, *rng.normal(0, 0.3, 2)) for c in range(2) for p in range(3)], "i4,i4,f8,f8")
    seen.dtype.names = "camera", "point", "u", "v"
    return numpy.r_[cameras.ravel(), rng.normal(0, 1, 9), 1.2, 0.05], seen


def loss(np, x, seen):
    def rodrigues(vector):
        angle = np.sqrt(vector.dot(vector))
        if np.isclose(angle, 0):
            return np.eye(3)
        K = np.cross(np.eye(3), vector / angle)
        return np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * np.matmul(K, K)

    scene = SimpleNamespace(cameras=x[:12].reshape(-1, 6), points=np.reshape(x[12:-2], (3, 3)))
    focal, k1 = x[-2:]
    distortion = np.polynomial.Polynomial([1, k1, k1**2 / 2])
    intrinsics = np.eye(3)
    intrinsics[0, 0] = intrinsics[1, 1] = focal
    poses = {}
    for c, camera in enumerate(scene.cameras):
        poses[c] = np.block([[rodrigues(camera[:3]), np.atleast_2d(camera[3:]).T], [np.zeros((1, 3)), 1]])
    homogeneous = np.pad(scene.points, ((0, 0), (0, 1)), constant_values=1)

    residuals = []
    for row in seen:
        q = (poses[int(row["camera"])] @ homogeneous[row["point"]])[:3]
        q /= q[2]
        q[:2] *= distortion(q[0] ** 2 + q[1] ** 2)
        residuals.extend((intrinsics @ q)[:-1] - (row["u"], row["v"]))
    size = np.fabs(residuals)
    delta = 1.345 * np.median(size)
    huber = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    baseline = np.linalg.norm((np.linalg.inv(poses[0]) @ poses[1])[:3, 3])
    return huber.sum() + (baseline - 1) ** 2
