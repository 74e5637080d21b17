import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from reflexarc.models.quantize.rewriting import Rewriter
from reflexarc.runtime.files.policy import NetworkSettings, load_policy
from reflexarc.runtime.policy.network import Network, read_model
from reflexarc.runtime.policy.reference import outputs_for

from support import data_folder, example

RANDOM = np.random.default_rng(0)
# Output channels of very different sizes, which one scale for the whole matrix would ruin.
WEIGHTS = (RANDOM.normal(size=(40, 30)) * np.logspace(-3, 1, 30)).astype(np.float32)


def one_layer(nodes, weights=None, listed_as_input=False):
    stored = [] if weights is None else [numpy_helper.from_array(weights, "w")]
    shapes = {"x": [1, 40]} | ({"w": weights.shape} if listed_as_input else {})
    inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    graph = helper.make_graph(
        nodes, "g", inputs, [helper.make_tensor_value_info("y", 1, [1, 30])], stored
    )
    opsets = [helper.make_opsetid("", 11)]
    return helper.make_model(
        graph, ir_version=3 if listed_as_input else 6, opset_imports=opsets
    ).SerializeToString()


MATMUL = helper.make_node("MatMul", ["x", "w"], ["y"])
EXPORTS = {
    "matmul": one_layer([MATMUL], WEIGHTS),
    "gemm, transposed": one_layer(
        [helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)], WEIGHTS.T
    ),
    "transpose node": one_layer(
        [
            helper.make_node("Transpose", ["w"], ["t"]),
            helper.make_node("MatMul", ["x", "t"], ["y"]),
        ],
        WEIGHTS.T,
    ),
    "constant node": one_layer(
        [helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHTS)), MATMUL]
    ),
    "weights as inputs": one_layer([MATMUL], WEIGHTS, listed_as_input=True),
}


EXPORTS["convolution"] = one_layer(
    [
        helper.make_node("Unsqueeze", ["x"], ["row"], axes=[1]),
        helper.make_node("Conv", ["row", "w"], ["column"]),
        helper.make_node("Squeeze", ["column"], ["y"], axes=[2]),
    ],
    WEIGHTS.T[:, None].copy(),
)
PLAIN = NetworkSettings(file="")


def rewritten(model, recipe, runs=(), settings=PLAIN):
    rewriter = Rewriter(model, settings, list(runs))
    result = rewriter.build(rewriter.plan(recipe))
    onnx.checker.check_model(result)
    return result


def errors(model, other, observations, settings=PLAIN):
    ours, theirs = (outputs_for(Network(m, settings), observations) for m in (model, other))
    return np.sqrt(np.mean((ours - theirs) ** 2, axis=0)) / ours.std(axis=0)


@pytest.mark.parametrize("recipe", ["weights", "dynamic", "static"])
@pytest.mark.parametrize("export", EXPORTS)
def test_each_output_keeps_its_precision_however_the_layer_was_exported(export, recipe):
    seen, unseen = np.random.default_rng(1).normal(size=(2, 200, 40))
    model = rewritten(EXPORTS[export], recipe, [seen])
    assert Network(model, PLAIN).precision == "int8"
    has_integers = recipe != "weights" and export not in ("transpose node", "convolution")
    assert (b"MatMulInteger" in model) == has_integers
    assert errors(EXPORTS[export], model, unseen).max() < 0.03


@pytest.mark.parametrize("recipe", ["weights", "dynamic", "static"])
def test_one_large_input_does_not_coarsen_the_others(recipe):
    sizes = np.r_[300, np.ones(39)]
    seen, unseen = np.random.default_rng(1).normal(size=(2, 200, 40)) * sizes
    model = one_layer([MATMUL], (WEIGHTS / sizes[:, None]).astype(np.float32))
    assert errors(model, rewritten(model, "weights"), unseen).max() > 0.1
    assert errors(model, rewritten(model, recipe, [seen]), unseen).max() < 0.03


def test_an_input_that_was_still_in_calibration_keeps_its_weights():
    seen, unseen = np.random.default_rng(1).normal(size=(2, 200, 40))
    seen[:, :10] = 0
    model = EXPORTS["matmul"]
    assert errors(model, rewritten(model, "weights", [seen]), unseen).max() < 0.03


def test_an_lstm_is_converted_and_calibration_lowers_its_error(tmp_path):
    policy = load_policy(example("g1_rl_gym_lstm", tmp_path).policy)
    model, settings = read_model(policy), policy.network
    observations = np.load(data_folder() / "policies/g1_rl_gym_lstm/reference.npz")["obs"]
    nearest = rewritten(model, "weights", [], settings)
    calibrated = rewritten(model, "weights", [observations[:120]], settings)
    assert len(model) > 3 * len(calibrated)
    before, after = (errors(model, m, observations[120:], settings) for m in (nearest, calibrated))
    assert after.mean() < before.mean() / 2
