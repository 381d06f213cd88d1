"""What only a process of its own can show: imports, the environment, forks, exits, and inputs that kill MXNet."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = "import sys\nimport numpy\nimport minipy\nimport minipy.numpy as np\n"
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")


@pytest.fixture
def run(tmp_path):
    """Run a script to its end, and return what it printed."""

    def run(source, before="", fails=False, **variables):
        script = tmp_path / "script.py"
        script.write_text(f"{before}\n{PRELUDE}{textwrap.dedent(source)}")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MINIPY_")}
        environment |= variables | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return (done.stderr if fails else done.stdout).strip()

    return run


def without(*modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))"


def test_importing_and_differentiating_load_nothing_optional(run):
    source = """
        import minipy.numpy.fft, minipy.numpy.linalg, minipy.numpy.random
        minipy.grad(np.tanh)(1.0)
        print(*{"mxnet", "cupy", "scipy", "pandas", "torch", "jax"} & set(sys.modules))
    """
    assert run(source, MINIPY_POLICY="auto") == ""


def test_a_missing_engine_says_what_to_install_and_the_next_call_works(run):
    source = """
        def enter():
            with minipy.gpu(0):
                pass

        attempts = [
            lambda: minipy.set_global_policy("prefer_mxnet"),
            minipy.wrap_policy("only_mxnet")(print),
            minipy.import_mxnet,
            lambda: minipy.customop("mxnet")(abs)(np.ones(2)),
            lambda: minipy.set_context(minipy.gpu(0)),
            enter,
        ]
        for attempt in attempts:
            try:
                attempt()
            except minipy.EngineError as error:
                print(error)
            assert (np.policy.name, minipy.current_context()) == ("AutoPolicy", minipy.cpu())
            assert minipy.grad(np.square)(3.0) == 6
    """
    messages = run(source, before=without("mxnet", "cupy")).splitlines()
    assert ["'.[mxnet]'" in message for message in messages] == [True] * 4 + [False] * 2
    assert all("'.[cuda12]'" in message for message in messages[4:])


@pytest.mark.parametrize(("text", "context"), [("gpu", "gpu(0)"), (" GPU:1", "gpu(1)"), ("cpu(2)", "cpu(2)")])
def test_the_environment_sets_the_defaults(run, text, context):
    source = "print(minipy.current_context(), np.policy.name, np.ones(2).sum())"
    assert run(source, MINIPY_CONTEXT=text, MINIPY_POLICY="only_numpy") == f"{context} OnlyNumPyPolicy 2.0"


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"MINIPY_POLICY": "fast"}, "MINIPY_POLICY: 'fast' is no policy. Use"),
        ({"MINIPY_CONTEXT": "tpu"}, "MINIPY_CONTEXT='tpu' names no context. Use"),
        ({"MINIPY_CONTEXT": "gpu"}, "pip install '.[cuda12]'"),
        ({"MINIPY_POLICY": "prefer_mxnet"}, "pip install '.[mxnet]'"),
    ],
)
def test_a_bad_environment_says_what_to_do(run, variables, advice):
    assert advice in run("np.ones(2) + 1", before=without("mxnet", "cupy"), fails=True, **variables)


POOLS = """
    import multiprocessing

    def step(x):
        return minipy.value_and_grad(lambda x: np.sum(x**2))(x)

    if __name__ == "__main__":
        inputs = [np.ones(2) * k for k in range(3)]
        step(inputs[0])
        for method in multiprocessing.get_all_start_methods()[:2]:
            with multiprocessing.get_context(method).Pool(1) as pool:
                results = pool.map(step, inputs)
                assert pool.apply(np.sum, (inputs[2],)) == 4
            assert [(value, g.asnumpy().tolist()) for value, g in results] == [(0, [0, 0]), (2, [2, 2]), (8, [4, 4])]
        print(*np.policy.op_stat()["calls"])
"""


def test_pools(run):
    assert run(POOLS) == "NumPy"


def test_pools_on_mxnet(run, mxnet):
    assert "MXNet" in run(POOLS, MINIPY_POLICY="prefer_mxnet")


def test_importing_mxnet_leaves_the_process_as_it_was(run, mxnet):
    source = """
        import logging, warnings
        warnings.simplefilter("error")
        assert "mxnet" not in sys.modules
        assert minipy.grad(np.square)(3.0) == 6
        mx = minipy.import_mxnet()
        assert not {"mirr", "npv"} & set(vars(numpy)) and not logging.root.handlers
        assert not mx.is_np_shape() and not mx.is_np_array()
        import mxnet
        print(mxnet is mx, mx.nd.ones(2).sum().shape)
    """
    assert run(source, MINIPY_POLICY="prefer_mxnet") == "True (1,)"


@needs_fork
def test_forks_and_exit_while_threads_use_mxnet(run, mxnet):
    source = """
        import os, signal, threading

        def step():
            gradient = minipy.grad(lambda x: np.sum(x @ x))(np.ones((8, 8)))
            assert (gradient.asnumpy() == 16).all()

        def work():
            while not done.is_set():
                step()

        step()
        done = threading.Event()
        worker = threading.Thread(target=work)
        worker.start()
        try:
            for _ in range(15):
                child = os.fork()
                if not child:
                    signal.alarm(60)
                    step()
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        worker.join()
        unread = np.ones((500, 500)) @ np.ones((500, 500))
        print("finished")
    """
    assert run(source, MINIPY_POLICY="prefer_mxnet") == "finished"


@needs_fork
def test_inputs_that_would_kill_mxnet_give_numpys_answer(run, mxnet):
    source = """
        import os, warnings
        warnings.simplefilter("ignore")

        def assign(np, index):
            a = np.ones(3) * 2
            a[index] = 7
            return a * 2

        calls = [
            lambda np: assign(np, [-1]),
            lambda np: assign(np, [3]),
            lambda np: assign(np, [-(10**9)]),
            lambda np: (np.ones(3) * 2)[np.array([10**9])],
            lambda np: (np.ones((3, 2)) * 2)[np.array([0]), np.array([-3])],
            lambda np: np.ones(0)[np.ones(0) > 0],
            lambda np: np.take(np.ones((0, 2)), [0], axis=0, mode="clip"),
            lambda np: np.take(np.ones((0, 2)), [0], axis=0, mode="wrap"),
            lambda np: np.inner(np.array(2.0), np.ones(2)),
            lambda np: np.std(np.ones(0, int)),
            lambda np: np.average(np.ones(0, int)),
            lambda np: np.lcm(np.array([-(2**63)]), np.array([-1])),
            lambda np: np.linalg.norm(np.array([2**63 - 1, 0])),
            lambda np: np.array([1, 2]) // 0,
            lambda np: np.linalg.inv(np.zeros((2, 2))),
            lambda np: np.ones((2, 3)) @ np.ones((2, 3)),
            lambda np: np.ones((2, 3)) + np.ones((3, 2)),
            lambda np: np.ones((1,) * 7).sum(axis=3) * 2,
        ]

        def outcome(call, np):
            try:
                return repr(call(np))
            except Exception as error:
                return type(error)

        for number, call in enumerate(calls):
            assert outcome(call, np) == outcome(call, numpy), (number, outcome(call, np))
        child = os.fork()  # which aborts if MXNet holds an error that nobody has read
        if not child:
            os._exit(0)
        print(os.waitpid(child, 0)[1], (np.ones(2) * 2).sum())
    """
    assert run(source, MINIPY_POLICY="prefer_mxnet") == "0 4.0"
