"""Models with other ports than one float in and out, and results as CSV."""

import csv
import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from PIL import Image

from graphs import Graph
from inference import narrow, save_doubler, save_perceptron
from programs import Pair

RISKY = [
    "=1+1",
    "+cmd",
    "-2",
    "@a",
    "007",
    "1-2",
    "3E5",
    "MARCH1",
    "true",
    "'q",
    "\t=1",
    "$5",
    ".5",
]
SAFE = ['a "b", c', "May", "Marcher 1", "süß", "日本"]
LABELS = RISKY + SAFE


def save_two_ports(path):
    g = Graph([2])
    other = g.input("other", [1])
    y = g.node("Add", g.x, other, name="sum"), g.node("Sub", g.x, other, name="gap")
    onnx.save(g.model(*y), path)
    return path


def save_bytes_model(path):
    g = Graph([2, 2, 3])
    g.inputs[0].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(g.model(g.node("Flatten", g.node("Cast", g.x, to=TensorProto.FLOAT))), path)
    return path


def save_text_classifier(path):
    g = Graph([2])
    node = helper.make_node(
        "LinearClassifier",
        [g.x],
        ["label", "scores"],
        domain="ai.onnx.ml",
        classlabels_strings=["=no", "süß 😀", 'a"b'],
        coefficients=[1.0, 0.0, 0.0, 1.0, -1.0, -1.0],
        intercepts=[0.0, 0.0, 0.0],
    )
    g.nodes.append(node)
    model = g.model("label", "scores")
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.STRING
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def pair(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    doubler, two = save_doubler(folder), save_two_ports(folder / "two.onnx")
    models = [
        {**narrow(doubler), "columns": ["a", "b", "c"]},
        {"name": "label", "file": doubler, "reveal": "label", "labels": ["cat", "dog", "007"]},
        {"file": save_perceptron(folder / "risky.onnx", np.eye(len(LABELS))), "labels": LABELS},
        {"file": two, "columns": ["p", "q", "r"]},
        save_bytes_model(folder / "bytes.onnx"),
        save_text_classifier(folder / "text.onnx"),
    ]
    with Pair(build, folder, *models) as running:
        yield running


@pytest.fixture
def infer(tandem, pair, tmp_path):
    def run(*arguments, files=None, **options):
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        return tandem("infer", "--api", pair.api, *arguments, cwd=tmp_path, **options)

    return run


def outputs(done):
    return json.loads(done.stdout)["outputs"]


def table(path, **options):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **options))


def test_a_table_goes_in_by_name_and_comes_out_by_row(infer, tmp_path):
    files = {"in.CSV": "Title\nC;id;A;B\n3;x;0,25;2\n\n6;y;4;5\n"}
    infer("doubler", "in.CSV", "--output", "out.Csv", files=files)
    assert (tmp_path / "out.Csv").read_text().splitlines() == [
        '"file","row","y[0]","y[1]","y[2]"',
        '"in.CSV",3,0.5,4,6',
        '"in.CSV",5,8,10,12',
    ]
    infer("doubler", "in.CSV", "--output", "out.csv", "--decimal", "comma")
    assert table(tmp_path / "out.csv", delimiter=";")[1] == ["in.CSV", "3", "0,5", "4", "6"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1,,3", "row 3, column 2 ('b'): the value is missing"),
        ("1,2,5000", "row 3, column 3: OUT_OF_RANGE"),
        ("1,inf,3", "row 3, column 2: a value is infinite"),
        ("1,2,700", "sample 1 (row 3) takes a value"),
    ],
)
def test_a_bad_row_is_named(infer, row, words):
    done = infer("doubler", "in.csv", files={"in.csv": f"a,b,c\n1,2,3\n{row}\n"}, code=1)
    assert f"in.csv: {words}" in done.stderr


def test_labels_stay_text_in_a_spreadsheet(infer, tmp_path):
    np.save(tmp_path / "=x.npy", np.eye(len(LABELS)))
    infer("risky", "=x.npy", "--output", "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    header, *rows = table(tmp_path / "out.csv")
    written = ["'" + label for label in RISKY] + SAFE
    assert header == ["file", "sample", "class", *written]
    assert [row[:3] for row in rows] == [["'=x.npy", str(i), w] for i, w in enumerate(written)]


def test_a_label_only_model(infer, tmp_path):
    done = infer("label", "x.csv", "--output", "y.npy", files={"x.csv": "1,5,2\n0,1,9\n"})
    assert done.stdout == "x.csv[0]: dog\nx.csv[1]: 007\n"
    saved = np.load(tmp_path / "y.npy")
    assert saved.dtype == np.int64 and saved.ravel().tolist() == [1, 2]
    assert np.ravel(
        outputs(infer("label", "x.csv", "--json", "--output=y.csv"))["label"]
    ).tolist() == [1, 2]
    assert [row[2:] for row in table(tmp_path / "y.csv")] == [
        ["class", "label"],
        ["dog", "1"],
        ["'007", "2"],
    ]


def test_text_labels(infer, tmp_path):
    files, labels = {"x.csv": "2,1\n1,2\n-1,-1\n"}, ["=no", "süß 😀", 'a"b']
    done = infer("text", "x.csv", "--json", "--output", "y.npy", files=files)
    assert outputs(done)["label"] == np.load(tmp_path / "y.npy").tolist() == labels
    printed = infer("text", "x.csv", "--top=1", "--output", "y.csv").stdout
    assert printed.splitlines()[2:4] == ["x.csv[1] label: süß 😀", "x.csv[1] scores: süß 😀 (2)"]
    assert [row[2] for row in table(tmp_path / "y.csv")] == ["label", "'=no", *labels[1:]]


def test_several_inputs_by_name_or_from_one_table(infer, tandem, pair, tmp_path):
    expected = {"sum_out": [[11, 12], [23, 24]], "gap_out": [[-9, -8], [-17, -16]]}
    np.save(tmp_path / "o.npy", [10, 20])
    files = {"x.csv": "1,2\n3,4\n", "all.csv": "r,q,p\n10,2,1\n20,4,3\n", "one.csv": "1\n"}
    assert outputs(infer("two", "other=o.npy", "x=x.csv", "--json", files=files)) == expected
    assert outputs(infer("two", "all.csv", "--json")) == expected
    run = "run", pair.folder / "two.onnx", "x=x.csv", "other=o.npy"
    assert tandem.json(*run, cwd=tmp_path)["outputs"] == expected
    for arguments, words in {
        "o.npy": "say which one o.npy is for: x=FILE other=FILE",
        "x=x.csv y=o.npy": "say which one o.npy is for",
        "x=x.csv": "add other=FILE",
        "x=x.csv other=one.csv": "'x' gets 2 samples, but 'other' gets 1",
    }.items():
        assert words in infer("two", *arguments.split(), code=1).stderr


def test_an_integer_input_takes_pixels_as_they_are_and_no_fractions(infer, tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3) * 20
    Image.fromarray(pixels).save(tmp_path / "p.png")
    done = infer("bytes", "p.png", "--json")
    assert_array_equal(*outputs(done).values(), pixels.reshape(1, -1))
    assert "left in 0..255" in done.stderr
    for value in ["0.5", "256", "-1"]:
        done = infer("bytes", "x.csv", files={"x.csv": "1," * 11 + value}, code=1)
        assert "row 1, column 12: input 'x' takes whole numbers of type uint8" in done.stderr


@pytest.mark.native
def test_the_iris_table_feeds_the_sample_models(tandem, samples):
    for name in ["iris_mlp", "iris_xgb_reg"]:
        result = tandem.json("run", samples / f"{name}.onnx", samples / "Iris.csv")
        expected = np.load(samples / f"{name}.expected.npy")
        got = np.reshape(next(iter(result["outputs"].values())), expected.shape)
        assert np.abs(got - expected).max() <= 0.01 * np.abs(expected).max()
