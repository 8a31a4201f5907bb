"""CSV as people and their programs save it."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from readers import Reader

NAMES = ["Länge", "sepal_width", "n"]
ROWS = [[5.1, -0.25, 1234], [0.001, 3, 7]]
PLAIN = "Länge,sepal_width,n\n5.1,-0.25,1234\n0.001,3,7\n"
BODY = PLAIN.split("\n", 1)[1]
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")
NAN = np.nan


@pytest.fixture
def read(build, tmp_path):
    return Reader(build, tmp_path)


def saved_by_numpy(**options):
    out = io.StringIO()
    np.savetxt(out, ROWS, **options)
    return out.getvalue()


EITHER_WAY = {
    "plain": PLAIN,
    "no header": BODY,
    "no last newline": PLAIN[:-1],
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "doubled CR": PLAIN.replace("\n", "\r\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "decimal commas, no header": SEMICOLONS.split("\n", 1)[1],
    "decimal commas and tabs": SEMICOLONS.replace(";", "\t"),
    "decimal commas and spaces": SEMICOLONS.replace(";", " "),
    "quoted decimal commas": 'Länge,sepal_width,n\n"5,1","-0,25",1234\n"0,001",3,7\n',
    "aligned": " Länge  sepal_width     n \n   5.1 \t -0.25  1234\n 0.001      3     7  \n",
    "padded": PLAIN.replace(",", " , "),
    "all quoted": '"Länge","sepal_width","n"\n"5.1","-0.25","1234"\n"0.001", "3" ,"7"\n',
    "byte-order mark": "\ufeff" + PLAIN,
    "byte-order mark, no header": "\ufeff" + BODY,
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "title": 'Report 2024\n"Flowers"; measured, in cm\n\n' + PLAIN,
    "padded title": "Flowers,,\nExported,2024-01-02,\n,,\n" + PLAIN,
    "title, no header": "Flowers\n" + BODY,
    "title over spaces": "Some flowers that we measured\n" + BODY.replace(",", " "),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n  \n"),
    "trailing delimiter": PLAIN.replace("\n", ",\n"),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "pandas": ",Länge,sepal_width,n\n0,5.1,-0.25,1234\n1,0.001,3,7\n",
    "pandas twice": ",Unnamed: 0,Länge,sepal_width,n\n0,0,5.1,-0.25,1234\n1,1,0.001,3,7\n",
    "R": '"Länge" "sepal_width" "n"\n"1" 5.1 -0.25 1234\n"2" 0.001 3 7\n',
    "numpy": saved_by_numpy(header=" ".join(NAMES), footer="the end"),
    "numpy with commas": saved_by_numpy(header=",".join(NAMES), delimiter=","),
    "id and text": 'Id,Länge,sepal_width,n,kind\n1,5.1,-0.25,1234,"a,\n""b"""\n2,0.001,3,7,c;d\n',
    "totals": "Id,Länge,sepal_width,n\nSum,5.1,-0.25,1234\nb,0.001,3,7\nTotal,5,3,1241\n,,,\n",
    "spellings": "+5.10,\u2212.25,1 234\n1E-3,3.,7\u00a0\n",
    "thousands": '5.1,-0.25,"1,234.0"\n0.001,3,7\n',
    "German thousands": "5,1;-0,25;1.234,0\n0,001;3;7\n",
}


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


@pytest.mark.parametrize("columns", [NAMES, None], ids=["by name", "by position"])
@pytest.mark.parametrize("form", EITHER_WAY)
def test_forms_of_one_table(read, form, columns):
    assert_array_equal(read(as_bytes(EITHER_WAY[form]), shape=(3,), columns=columns), ROWS)


def test_names_match_in_any_order_and_case(read):
    file = "N;note;Sepal Width;LÄNGE\n1234;x;-0,25;5,1\n7;;3;0,001\n".encode()
    assert_array_equal(read(file, shape=(3,), columns=NAMES), ROWS)
    assert_array_equal(read(file, shape=(2,), options=["--columns=n, länge"])[0], [1234, 5.1])
    assert_array_equal(read(b"x,X,y\n1,2,3\n", shape=(2,), columns=["X", "x"]), [[2, 1]])
    assert_array_equal(
        read(b'"a ""b""",2020\n1,2\n', shape=(2,), columns=["2020", 'a "b"']), [[2, 1]]
    )


def test_columns_left_out_by_guess_are_named(read):
    read(EITHER_WAY["id and text"].encode(), shape=(3,))
    assert "column 1 ('Id') is left out" in read.notes and "column 5 ('kind')" in read.notes


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("1.234,5.678\n", [], [[1.234, 5.678]]),
        ("1.234;2.5\n", [], [[1.234, 2.5]]),
        ("1,234;2,5\n", [], [[1.234, 2.5]]),
        ("1.234;1.234.567\n", [], [[1234, 1234567]]),
        ("1.234;2\n", ["--decimal=comma"], [[1234, 2]]),
        ("1,234;2\n", ["--decimal=comma"], [[1.234, 2]]),
        ("1,234;2\n", ["--decimal=point"], [[1234, 2]]),
        ("x\n1,5\n2\n", [], [[1.5], [2]]),
        ("1,5\n2\n", ["--decimal=comma"], [[1.5], [2]]),
        (",x\n0,5\n1,7\n", [], [[5], [7]]),
        (",0,1\n0,5,6\n", [], [[5, 6]]),
        ("0,1\n1,1\n", [], [[0, 1], [1, 1]]),
        ("0,1\n0.5,1\n", ["--header=yes"], [[0.5, 1]]),
        ("0,1\n0.5,1\n", ["--header=no"], [[0, 1], [0.5, 1]]),
        ("a,2020,b\n1,2,3\n", ["--header=yes"], [[1, 2, 3]]),
        ("True,FALSE,-Inf,0.1e-400\n", [], [[1, 0, -np.inf, 0]]),
    ],
)
def test_what_settles_a_reading(read, text, options, rows):
    assert_array_equal(read(text.encode(), shape=(len(rows[0]),), options=options), rows)


def test_doubles_survive_exactly(read):
    values = np.random.default_rng(0).integers(0, 0x7FF << 52, (50, 2)).view(np.float64)
    text = "".join(f"{a!r},{b:.17g}\n" for a, b in values.tolist())
    assert_array_equal(read(text.encode(), shape=(2,)), values)


@pytest.mark.parametrize("header", ["", "a,b,c\n"])
def test_missing_values_are_nan_where_the_model_takes_them(read, header):
    text = header + ',,\n,,1\nNA,nan,#N/A\n\n2,"",\n,,\n'
    rows = [[NAN] * 3, [NAN, NAN, 1], [NAN] * 3, [2, NAN, NAN]]
    assert_array_equal(read(text.encode(), shape=(3,), missing=True), rows)
    assert "every value missing" in read.notes and "are left out" in read.notes


@pytest.mark.parametrize(
    ("text", "columns", "words"),
    [
        ("a,b,c\n1,2,3\n\n4,,6\n", None, "row 4, column 2 ('b'): the value is missing"),
        ("1,2,3\r\n4,5,NA\r\n", None, "row 2, column 3: the value is missing"),
        ("1,x,3\n4,5,6\n", None, "row 1, column 2: 'x' is not a number"),
        ("1,x,y\n4,5,6\n", None, "row 1 mixes words and numbers"),
        ("5%,6%,7%\n4,5,6\n", None, "row 1, column 1: '5%' is not a number"),
        ("1,2,0x10\n", None, "column 3: '0x10' is not"),
        ("1;2;1,23,4\n", None, "column 3: '1,23,4' is not"),
        ('1,2,"3\n', None, "row 1, column 3"),
        ("1;2;3\n4;1,234;6\n", None, "row 2, column 2: '1,234' may have decimals or thousands"),
        ("1;2;3.456\n", None, "row 1, column 3: '3.456' may have"),
        ("1,5;2;3.456\n", None, "row 1, column 3: '3.456' may have"),
        ('1.5,2,"3,456"\n', None, "row 1, column 3: '3,456' may have"),
        ("0,1,2\n0.5,1,2\n", None, "--header no"),
        ("1,2,3\n4,5\n", None, "row 2, column 3: the row ends after 2 of 3"),
        ("1,2\n4,5,6\n", None, "row 1 has 2 columns, but the model takes 3"),
        ("a,b,c\n1,5,2,3\n", None, "row 2, column 4: the row has 4 cells"),
        ("a,b,c,d\n1,2,3,4\n", None, "has 4 columns, but the model takes 3; name those"),
        (",a,b\n0,1,2\n", None, "has 2 columns, but the model takes 3"),
        ("Id,a,b,kind\n1,2,3,x\n", None, "column 4 ('kind'): 'x' is not"),
        ("a,b,c\n", None, "no row of numbers"),
        ("Dear reader\n", None, "no row of numbers"),
        ("Länge,sepal_width,n\n", NAMES, "no rows under the header"),
        ("n,Länge,width\n1,2,3\n", NAMES, "row 1 lacks 1 of the model's 3 columns: 'sepal_width'"),
        ("a,b,c\n1,2,3\n", NAMES, "lacks 3 of"),
        ("n,Länge,sepal_width,n\n1,2,3,4\n", NAMES, "columns 1 and 4 are both named 'n'"),
        (PLAIN.encode("latin-1"), NAMES, "save the file as UTF-8"),
        (PLAIN.encode("utf-16")[:-1], NAMES, "UTF-16 is damaged"),
        (b"PK\3\4\0\0", NAMES, ".xlsx"),
        (b"version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
        pytest.param(b"," * 2**21, None, "more than 1048576 columns", id="wide"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_located(read, text, columns, words):
    assert words in read.error(as_bytes(text), shape=(3,), columns=columns)


def test_a_row_fills_a_sample_of_any_shape(read):
    assert_array_equal(read(b"1,2,3,4\n", shape=(1, 2, 2)), [[[[1, 2], [3, 4]]]])
