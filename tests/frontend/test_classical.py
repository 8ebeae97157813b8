"""The ops of ai.onnx.ml, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tenfold
import tenfold.onnxruntime
from tenfold.testing import assert_close
from tests.frontend.nodes import Draw, compare, expected, node

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
VALUES = np.float32([-np.inf, -1, -0.0, 0, 0.5, 1, np.inf, np.nan])


def ml(op, outputs=("y",), version=3, inputs=None, **attributes):
    arrays = inputs or {"x": Draw()(70, 4)}
    proto, feeds = node(op, arrays, outputs, domain="ai.onnx.ml", **attributes)
    proto.opset_import.add(domain="ai.onnx.ml", version=version)
    return proto, feeds


def forest(prefix, targets, trees=11, modes=MODES, seed=0, least=-1):
    """Trees of any shape, whose thresholds are those of the inputs. A leaf gives to one or two `targets`."""
    rng, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, depth):
        number, place = sum(each[0] == tree for each in nodes), len(nodes)
        nodes.append([tree, number, "LEAF", 0, 0.0, 0, 0, 0])
        if depth and rng.random() < 0.8:
            test = rng.choice(modes), rng.integers(4), rng.choice(VALUES[:-1]), rng.integers(2)
            nodes[place][2:] = (
                *(x.item() for x in test),
                grow(tree, depth - 1),
                grow(tree, depth - 1),
            )
        else:
            chosen = {*rng.choice(targets, 2).tolist()}
            votes.extend([tree, number, target, rng.uniform(least, 1)] for target in chosen)
        return number

    for tree in range(trees):
        grow(tree, tree % 6)
    names = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    keys = [
        *(f"nodes_{n}" for n in names.split()),
        *(f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(keys, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))


EDGES = {"x": np.random.default_rng(0).choice(VALUES, (150, 4))}
LABELLED = {"outputs": ("label", "y")}
draw = Draw()


def regressor(targets=3, inputs=EDGES, **options):
    trees = forest("target", range(targets))
    return ml("TreeEnsembleRegressor", inputs=inputs, n_targets=targets, **trees, **options)


def classifier(labels, targets, least=-1, trees=11, **options):
    trees = forest("class", targets, trees, least=least)
    return ml(
        "TreeEnsembleClassifier",
        **LABELLED,
        inputs=EDGES,
        classlabels_int64s=labels,
        **trees,
        **options,
    )


def machine(classes, kernel, probabilities=False):
    pairs, options = (
        classes * (classes - 1) // 2,
        {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]},
    )
    options |= {"prob_a": -abs(draw(pairs)), "prob_b": draw(pairs)} if probabilities else {}
    tables = {
        "support_vectors": draw(8 * classes),
        "coefficients": draw(2 * classes * (classes - 1)),
        "rho": draw(pairs),
    }
    return ml(
        "SVMClassifier",
        **LABELLED,
        classlabels_ints=range(5, 5 + classes),
        vectors_per_class=[2] * classes,
        **tables,
        **options,
    )


NEWER = {
    "nodes_modes": numpy_helper.from_array(np.uint8([6, 1, 6])), "nodes_featureids": [0, 1, 2],
    "nodes_splits": numpy_helper.from_array(np.float32([0, 0.5, 0])), "nodes_truenodeids": [1, 0, 1],
    "nodes_trueleafs": [0, 1, 1], "nodes_falsenodeids": [2, 3, 2], "nodes_falseleafs": [0, 1, 1],
    "membership_values": numpy_helper.from_array(np.float32([1, 0.5, -1, np.nan, 0.5, np.nan])),
    "leaf_targetids": [0, 1, 0, 1], "leaf_weights": numpy_helper.from_array(np.float32([1, 2, 3, 4])),
    "tree_roots": [0], "n_targets": 2,
}  # fmt: skip
WHOLE = {"x": np.int64([[3, 1, 7], [1, 1, 2]])}
CASES = {
    "sum": regressor(base_values=[1.0, 2.0, 3.0]),
    "average": regressor(1, aggregate_function="AVERAGE"),
    "minimum": regressor(9, aggregate_function="MIN"),
    "maximum": regressor(aggregate_function="MAX", post_transform="SOFTMAX_ZERO"),
    "doubles": regressor(inputs={"x": EDGES["x"] + 1e-12 * draw(150, 4, dtype=np.float64)}),
    "classes": classifier([4, 2, 9], range(3), post_transform="SOFTMAX"),
    "a margin": classifier([0, 1], [0], post_transform="LOGISTIC", base_values=[0.25]),
    "a probability": classifier([3, 8], [0], least=0, trees=1),
    "linear": ml("LinearRegressor", coefficients=draw(8), intercepts=draw(2), targets=2),
    "probit": ml("LinearRegressor", coefficients=draw(8) / 50, intercepts=[0.8, 0.2], targets=2, post_transform="PROBIT"),
    "one line": ml("LinearClassifier", **LABELLED, coefficients=draw(4), intercepts=[0.1], classlabels_ints=[7, 9]),
    "two classes": machine(2, "POLY"),
    "votes": machine(4, "SIGMOID"),
    "probabilities": machine(4, "RBF", True),
    "two probabilities": machine(2, "LINEAR", True),
    "outliers": ml("SVMRegressor", n_supports=3, support_vectors=draw(12), coefficients=draw(3), rho=[0.1], kernel_type="RBF", kernel_params=[0.3, 0.0, 0.0], one_class=1),
    **{norm: ml("Normalizer", norm=norm, inputs={"x": draw(5, 3) * np.float32([[0], [1], [2], [3], [4]])}) for norm in ("MAX", "L1", "L2")},
    "binarizer": ml("Binarizer", threshold=0.5),
    "imputer": ml("Imputer", inputs={"x": np.float32([[1, np.nan], [np.nan, 2]])}, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan),
    "extractor": ml("ArrayFeatureExtractor", inputs={"x": draw(5), "at": np.int64([[4], [0]])}),
    "vectorizer": ml("FeatureVectorizer", inputs={"x": draw(2, 3), "z": draw(2, 1)}, inputdimensions=[2, 3]),
    "one hot": ml("OneHotEncoder", inputs=WHOLE, cats_int64s=[7, 1, 3]),
    "labels": ml("LabelEncoder", inputs=WHOLE, keys_int64s=[1, 7], values_floats=[0.5, 2.0], default_float=9.0),
}  # fmt: skip


@pytest.mark.parametrize(
    "run",
    [
        "reference",
        pytest.param("c", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name, run):
    proto, feeds = CASES[name]
    if run == "cuda":
        assert_close(tenfold.compile(proto, target=run).run(None, feeds), expected(proto, feeds))
    else:
        compare(proto, feeds, engine=run)


def test_the_newer_form_with_sets():
    proto, feeds = ml("TreeEnsemble", version=5, inputs=EDGES, **NEWER)
    compare(proto, feeds, ReferenceEvaluator(proto).run(None, feeds))


def test_a_zip_map_is_a_tensor_with_its_labels_and_for_onnxruntimes_programs_dicts():
    proto, feeds = ml(
        "ZipMap", inputs={"x": np.float32([[1, 2], [3, 4]])}, classlabels_strings=["a", "é"]
    )
    entry = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, []))
    proto.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(entry))
    model = tenfold.compile(proto)
    assert model.run(None, feeds)[0].tolist() == [[1, 2], [3, 4]]
    assert model.metadata == {"tenfold.labels.y": '["a", "\\u00e9"]'}
    sessions = [
        m.InferenceSession(proto.SerializeToString()) for m in (tenfold.onnxruntime, onnxruntime)
    ]
    ours, theirs = ((s.run(None, feeds), s.get_outputs()[0].type) for s in sessions)
    assert ours == theirs


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"classlabels_strings": ["a", "b"]}, tenfold.UnsupportedError, "labels that are strings"),
        ({"nodes_truenodeids": [0, 0, 0]}, tenfold.ModelError, "cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, tenfold.ModelError, "names a node that it lacks"),
        (
            {"nodes_featureids": [4, 0, 0]},
            tenfold.ModelError,
            "a feature of the trees is out of range",
        ),
    ],
)
def test_refusals(changes, error, message):
    tree = {
        "nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": [MODES[0], "LEAF", "LEAF"],
        "nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3, "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0], "class_treeids": [0], "class_nodeids": [1], "class_ids": [0],
        "class_weights": [1.0], "classlabels_int64s": [0, 1],
    }  # fmt: skip
    with pytest.raises(error, match=message):
        tenfold.compile(
            ml("TreeEnsembleClassifier", **LABELLED, **tree | changes)[0], engine="reference"
        )


@pytest.mark.parametrize("trees", [10, 50, 100, 274])
def test_a_tied_vote_goes_to_the_first_class_as_in_scikit_learn(trees):
    each, zeros = list(range(trees)), [0] * trees
    nodes = {f"nodes_{n}": zeros for n in ("nodeids", "featureids", "truenodeids", "falsenodeids")}
    nodes |= {"nodes_treeids": each, "nodes_modes": ["LEAF"] * trees, "nodes_values": [0.0] * trees}
    votes = {"class_treeids": each, "class_nodeids": zeros, "class_ids": zeros}
    proto, feeds = ml(
        "TreeEnsembleClassifier",
        **LABELLED | nodes | votes,
        classlabels_int64s=[3, 8],
        class_weights=[1 / trees, 0.0] * (trees // 2),
    )
    assert {*tenfold.compile(proto).run(None, feeds)[0]} == {3}
