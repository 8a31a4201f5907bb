"""Freshly trained ensembles as skl2onnx and onnxmltools write them by default."""

import numpy as np
import pytest

from forests import CATEGORY, Trees, assert_close, classes, edge_rows, onnx_splits, table

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")
onnxmltools = pytest.importorskip("onnxmltools")
skl2onnx = pytest.importorskip("skl2onnx")
ensemble, impute, pipeline, preprocessing = (
    pytest.importorskip(f"sklearn.{name}")
    for name in ("ensemble", "impute", "pipeline", "preprocessing")
)

INPUT = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, 5]))]
TARGETS = {
    "value": lambda y: y,
    "count": lambda y: np.exp(y / 3),
    "pair": lambda y: np.c_[y, y**2],
    "binary": lambda y: classes(y, 2),
    "three": lambda y: classes(y, 3),
    "numbers": lambda y: np.array([-4, 10, 70])[classes(y, 3)],
    "texts": lambda y: np.array(["high", "low", "mid"])[classes(y, 3)],
}


@pytest.fixture
def trees(build, tmp_path):
    return Trees(build, tmp_path)


def matches(trees, model, x):
    trees.matches_onnxruntime(model, edge_rows(x, onnx_splits(model), np.float32, 1))


@pytest.mark.parametrize(
    ("kind", "target", "steps"),
    [
        ("RandomForestRegressor", "value", []),
        ("RandomForestRegressor", "pair", ["MinMaxScaler"]),
        ("ExtraTreesRegressor", "value", ["RobustScaler"]),
        ("RandomForestClassifier", "binary", []),
        ("RandomForestClassifier", "numbers", ["MaxAbsScaler"]),
        ("RandomForestClassifier", "texts", ["SimpleImputer", "StandardScaler"]),
        ("GradientBoostingRegressor", "value", []),
        ("GradientBoostingClassifier", "binary", []),
        ("GradientBoostingClassifier", "three", []),
        ("HistGradientBoostingClassifier", "binary", []),
    ],
)
def test_scikit_learn(trees, kind, target, steps):
    x, y = table(120)
    x, size = x.astype(np.float32), {"max_iter" if "Hist" in kind else "n_estimators": 4}
    steps = [getattr(impute if "Imputer" in step else preprocessing, step)() for step in steps]
    fitted = pipeline.make_pipeline(*steps, getattr(ensemble, kind)(random_state=0, **size))
    model = skl2onnx.to_onnx(fitted.fit(x, TARGETS[target](y)), x[:1])
    matches(trees, model, x)
    if not steps and "Forest" in kind:
        rows = edge_rows(x, onnx_splits(model), np.float32, 1)
        rows = rows[np.isfinite(rows).all(1)]
        assert_close(trees.predict(model, rows)[: len(rows)], fitted.predict(rows))


@pytest.mark.parametrize("target", ["value", "count", "binary", "texts"])
def test_lightgbm_with_categories(trees, target):
    x, y = table(missing=True, categories=20)
    options = {"n_estimators": 3, "num_leaves": 8, "min_data_per_group": 3, "cat_smooth": 1}
    kind = lightgbm.LGBMRegressor if target in ("value", "count") else lightgbm.LGBMClassifier
    fitted = kind(
        objective="poisson" if target == "count" else None, verbose=-1, n_jobs=1, **options
    )
    fitted.fit(x, TARGETS[target](y), categorical_feature=[CATEGORY])
    model = onnxmltools.convert_lightgbm(fitted, initial_types=INPUT)
    assert b"BRANCH_EQ" in model.SerializeToString()
    matches(trees, model, x)
    slots = max(node.count for node in trees.graph(model) if node.op == "step")
    assert slots <= 64 * fitted.booster_.num_trees()


@pytest.mark.parametrize("target", ["value", "count", "binary", "three"])
def test_xgboost(trees, target):
    x, y = table(missing=True)
    kind = xgboost.XGBRegressor if target in ("value", "count") else xgboost.XGBClassifier
    options = {"objective": "count:poisson"} if target == "count" else {}
    fitted = kind(n_estimators=3, max_depth=4, n_jobs=1, **options).fit(x, TARGETS[target](y))
    matches(trees, onnxmltools.convert_xgboost(fitted, initial_types=INPUT), x)
