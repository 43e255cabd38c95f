"""A file as people really save it gives the clean file's result, or a clear error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chaosjax as cx

VALUES = np.random.default_rng(0).normal(size=(30, 2))


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def read(text, **options):
        path.write_bytes(text.encode())
        return cx.read(path, **options)

    return read


@given(
    st.sampled_from(
        [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("   ", "."), (", ", ".")]
    ),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([[], ["Run 3, laser on"], ["# made on the bench", "", "2024"]]),
    st.sampled_from([None, "", "# "]),
    st.sampled_from([None, lambda i: 0.25 * i, lambda i: i, lambda i: f"2026-03-01T10:00:{i:02}"]),
)
def test_every_layout_gives_the_same_numbers(reading, marks, start, end, titles, header, clock):
    separator, decimal = marks
    rows = [[clock(i), *row] if clock else row for i, row in enumerate(VALUES.tolist())]
    lines = [separator.join(str(x).replace(".", decimal) for x in row) for row in rows]
    names = [] if header is None else [header + separator.join(["Time"] * bool(clock) + ["x", "Y"])]
    recording = reading(start + end.join(titles + names + lines) + end)
    np.testing.assert_array_equal(recording, [VALUES])
    if names:
        np.testing.assert_array_equal(recording.select("y"), [VALUES[:, 1:]])


def test_what_pandas_and_numpy_write(reading, tmp_path):
    for options in ({}, {"index": False}, {"sep": ";", "decimal": ","}, {"quoting": 1}):
        np.testing.assert_array_equal(reading(pd.DataFrame(VALUES).to_csv(**options)), [VALUES])
    np.save(tmp_path / "data.npy", np.column_stack([np.arange(30) / 10, VALUES]))
    recording = cx.read(tmp_path / "data.npy")
    np.testing.assert_array_equal(recording, [VALUES])
    assert recording.dt == pytest.approx(0.1)


def test_gaps_and_missing_values_split_the_recording(reading):
    frame = pd.DataFrame({"t": np.arange(30.0), "T": VALUES[:, 0]}).drop([7, 8])
    frame.loc[20, "T"] = np.nan
    parts = reading(frame.to_csv(index=False))
    assert [part[:, 0].tolist() for part in parts] == [
        VALUES[a:b, 0].tolist() for a, b in ((0, 7), (9, 20), (21, 30))
    ]


def test_words_are_left_out_and_a_spreadsheet_error_is_a_gap(reading):
    parts = reading('x,note\n0.5,"fine, so far"\n−1.5,\n#DIV/0!,oh\n0.25,ok\n')
    assert [part.tolist() for part in parts] == [[[0.5], [-1.5]], [[0.25]]]


def test_a_lone_decimal_comma_is_read_where_it_is_certain(reading):
    assert reading("0,5\n1,05\n-0,25\n")[0].tolist() == [[0.5], [1.05], [-0.25]]
    assert reading("3,5\n1,7\n2,9\n1,1\n", decimal=",")[0][1].tolist() == [1.7]
    assert reading("3,5\n1,7\n2,2\n1,9\n", decimal=".")[0][1].tolist() == [1, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,5\n1,7\n2,9\n", "Line 1.*could be two whole numbers"),
        ("x,y\n1.5,2\n0.5,oops\n3.5,1\n", "Line 3 has 'oops'"),
        ("x,y\n1.5,2\n\n0.5\n3.5,1\n2.5,0\n", "Line 4 has 1 fields"),
        ("x,y\n1.5,oops\n0.5,3\n3.5,1\n2.5,0\n", "Line 2 is neither"),
        ("x;y\n1,5;2\n1.234;3\n0,5;1\n3,5;0\n", "Line 3 has '1.234'"),
        ("t,x\n3,0.1\n2,0.7\n1,0.3\n", "Time runs backwards"),
        ("t\n1\n2\n3\n", "only time or an index"),
        ("", "no table of numbers"),
        ("Dear reader,\nno numbers here.\n", "no table of numbers"),
    ],
)
def test_a_doubtful_file_names_its_cause(reading, text, message):
    with pytest.raises(cx.ChaosError, match=message):
        reading(text)


def test_a_column_is_chosen_without_its_unit(tmp_path):
    (tmp_path / "a.csv").write_text("Drive (V),x [mV],x [V]\n1.5,7,4\n0.5,9,1\n2.5,8,6\n")
    recording = cx.read(tmp_path / "a.csv")
    assert recording.select("drive", "X [v]").names == ["Drive (V)", "x [V]"]
    with pytest.raises(cx.ChaosError, match="not exactly one"):
        recording.select("x")
