"""The default exports of scikit-learn, XGBoost and LightGBM give what they give in onnxruntime."""

from pkgutil import resolve_name

import numpy as np
import onnxruntime
import pytest

import tenfold.onnxruntime
from tenfold.testing import assert_close

skl2onnx = pytest.importorskip("skl2onnx", reason="see make test-peers")
pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_normal((300, 6), np.float32)
SCORE = X[:, 0] * X[:, 1] + X[:, 2]
CLASSIFIERS = [
    "linear_model:LogisticRegression",
    "svm:SVC",
    "svm:LinearSVC",
    "tree:DecisionTreeClassifier",
    "ensemble:RandomForestClassifier",
    "ensemble:GradientBoostingClassifier",
    "neural_network:MLPClassifier",
    "naive_bayes:GaussianNB",
    "neighbors:KNeighborsClassifier",
    "xgboost:XGBClassifier",
    "lightgbm:LGBMClassifier",
]
OTHERS = [
    "linear_model:Ridge",
    "svm:SVR",
    "svm:OneClassSVM",
    "ensemble:ExtraTreesRegressor",
    "cluster:KMeans",
    "decomposition:PCA",
    "preprocessing:StandardScaler",
    "impute:SimpleImputer",
    "xgboost:XGBRegressor",
    "lightgbm:LGBMRegressor",
]


def exported(name, y):
    """The fitted estimator, and its model."""
    package, is_own = name.partition(":")[0], name.startswith(("xgboost", "lightgbm"))
    estimator = resolve_name(name if is_own else f"sklearn.{name}")()
    settings = {"random_state": 0, "n_jobs": 1}
    estimator.set_params(**{k: settings[k] for k in settings.keys() & estimator.get_params()})
    estimator.fit(X, y)
    if not is_own:
        return estimator, skl2onnx.to_onnx(estimator, X[:1])
    tensor = resolve_name("onnxmltools.convert.common.data_types:FloatTensorType")([None, 6])
    convert = resolve_name(f"onnxmltools:convert_{package}")
    return estimator, convert(estimator, initial_types=[("X", tensor)])


@pytest.mark.parametrize(
    ("name", "borders"),
    [*((n, b) for n in CLASSIFIERS for b in ([0], [-1, 1])), *((name, None) for name in OTHERS)],
)
def test_a_default_export(name, borders):
    estimator, model = exported(name, SCORE if borders is None else np.digitize(SCORE, borders))
    source = model.SerializeToString()
    x = np.concatenate([X[:20], 1.5 * X[::-3]])
    if "boost" in name or "gbm" in name or "impute" in name:
        x[::7, 2] = np.nan
    outputs = [
        m.InferenceSession(source).run(None, {"X": x}) for m in (tenfold.onnxruntime, onnxruntime)
    ]
    if "Forest" in name:  # How onnxruntime breaks a tie depends on its threads.
        outputs[1][0] = estimator.predict(x)
    for ours, theirs in zip(*outputs, strict=True):
        if isinstance(theirs, list):
            assert [*map(list, ours)] == [*map(list, theirs)]
            ours, theirs = (
                np.float32([[*row.values()] for row in each]) for each in (ours, theirs)
            )
        assert_close([ours], [theirs])
