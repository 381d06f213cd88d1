"""Value and gradient through `solve_ivp` under `jit`, beside SciPy's value alone and Diffrax: `python ode_solve.py`."""

import argparse
import importlib.util
import time

import numpy
import scipy.integrate

import minipy
import minipy.numpy
import minipy.scipy.integrate

RTOL, ATOL = 1e-8, 1e-10
rng = numpy.random.default_rng(0)


def epidemic(np, p):
    """Three states and two parameters."""

    def rate(t, y):
        susceptible, infected, _ = y
        new = p[0] * susceptible * infected
        return np.array([-new, new - p[1] * infected, p[1] * infected])

    return rate


def network(np, p):
    """Ten states and 200 parameters."""
    inner, outer = p.reshape(2, 10, 10)
    return lambda t, y: outer @ np.tanh(inner @ y) - 0.1 * y


PROBLEMS = {
    "3 states": (epidemic, numpy.array([0.3, 0.1]), numpy.array([0.99, 0.01, 0.0]), numpy.linspace(0, 160, 60)),
    "200 parameters": (network, rng.normal(0, 0.4, 200), rng.normal(size=10), numpy.linspace(0, 10, 60)),
}


def through_scipy(np, solve_ivp, model, start, times):
    def loss(p):
        return np.sum(solve_ivp(model(np, p), (0, times[-1]), start, t_eval=times, rtol=RTOL, atol=ATOL).y ** 2)

    return loss


def through_diffrax(model, start, times):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def loss(p):
        term = diffrax.ODETerm(lambda t, y, p: model(jax.numpy, p)(t, y))
        options = {"saveat": diffrax.SaveAt(ts=times), "stepsize_controller": diffrax.PIDController(RTOL, ATOL)}
        return (diffrax.diffeqsolve(term, diffrax.Dopri5(), 0, times[-1], None, start, p, **options).ys ** 2).sum()

    compiled = jax.jit(jax.value_and_grad(loss))
    return lambda p: jax.block_until_ready(compiled(p))


def seconds(functions, p, clock):
    """Return the median time of each, taken in turns. Each round has new parameters, and so other steps."""
    found = []
    for k in range(31):
        found.append([])
        for function in functions:
            start = clock()
            function(p * (1 + 0.01 * k))
            found[-1].append(clock() - start)
    return numpy.median(found, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a machine that is busy")
    clock = time.process_time if parser.parse_args().cpu_time else time.perf_counter
    print("| Problem | SciPy, value | minipy, value and gradient | Ratio | Diffrax, value and gradient |")
    print("|---|---|---|---|---|")
    for name, (model, p, *setting) in PROBLEMS.items():
        plain = through_scipy(numpy, scipy.integrate.solve_ivp, model, *setting)
        ours = through_scipy(minipy.numpy, minipy.scipy.integrate.solve_ivp, model, *setting)
        functions = [plain, minipy.jit(minipy.value_and_grad(ours))]
        value, gradient = functions[1](p)
        slope = (plain(p * (1 + 1e-5)) - plain(p * (1 - 1e-5))) / 2e-5
        numpy.testing.assert_allclose([value, numpy.asarray(gradient) @ p], [plain(p), slope], rtol=1e-4)
        if importlib.util.find_spec("diffrax"):
            functions.append(through_diffrax(model, *setting))
        base, own, *other = 1000 * seconds(functions, p, clock)
        assert functions[1].counts.traced == 1, functions[1].explain()
        rival = f"{other[0]:.1f} ms" if other else "not installed"
        print(f"| {name} | {base:.1f} ms | {own:.1f} ms | {own / base:.2f} | {rival} |")


if __name__ == "__main__":
    main()
