import pytest

from learnpool.datasets import load_image_table
from learnpool.errors import DataError

CLEAN = "path,label,size\nim/a.png,007,1.5\nim/é.png,Größe,-0.25\n"
GERMAN = "path;label;size\r\nim/a.png;007;1,5\r\nim/é.png;Größe;-0,25\r\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "im").mkdir()
    for name in "aé":
        (tmp_path / f"im/{name}.png").touch()

    def read(content, *args, **settings):
        path = tmp_path / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_image_table(path, *args, **settings)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " | ").replace("\n", "\r"),
        "sep=;\nCells, week 3;;\n;;\n" + GERMAN.replace("\n", "\n;;;\n"),
        CLEAN.replace("path,label,size", 'Path, "LABEL",Size ,'),
        CLEAN.replace("im/", ".\\IM\\").replace(".png", ".PNG").replace("é", "e\u0301"),
        CLEAN.replace("ö", "o\u0308").rstrip(),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"\N{MINUS SIGN}0,25"'),
    ],
)
def test_a_table_as_spreadsheets_save_it(read, tmp_path, content):
    table = read(content)
    assert table.data.tolist() == [str(tmp_path / f"im/{name}.png") for name in "aé"]
    assert table.target.tolist() == ["007", "Größe"]
    assert read(content, "size", regression=True).target.tolist() == [1.5, -0.25]


def test_an_unknown_code_page_is_not_guessed(read):
    with pytest.raises(DataError, match=r"line 3.*UTF-8"):
        read(GERMAN.encode("cp1252"))


def test_tags_groups_and_weights(read):
    content = "path,a,b,who,w\nim/a.png,TRUE,0,p1,2\n\nim/é.png,no,1.0,p2,0\n"
    table = read(content, ["a", "B"], group="who", weight="w")
    assert (table.target.tolist(), table.target_names) == ([[1, 0], [0, 1]], ["a", "b"])
    assert (table.groups.tolist(), table.sample_weight.tolist()) == (["p1", "p2"], [2, 0])
    assert table.rows.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("é.png", "b.png", {}, "row 3: there is no file im/b.png"),
        ("Größe", "", {}, "row 3: label is missing"),
        ("007", "#N/A", {}, "row 2: label is missing"),
        ("007", "größe", {}, "row 3: .* in row 2"),
        ("1.5", "1,5", {}, "row 2: it has more cells"),
        ("1.5", '"1.5', {}, "Row 2 .* never closed"),
        ("im/a", "C:\\im\\a", {}, "row 2: .*Windows drive"),
        ("1.5", '"1,500"', {"target": "size", "regression": True}, "row 2: .*thousands"),
        ("1.5", "inf", {"target": "size", "regression": True}, "row 2: size must be"),
        ("", "", {"target": ["size", "label"]}, "row 2: a tag is 0 or 1"),
        ("", "", {"weight": "size"}, "row 3: size must be 0 or more"),
        ("", "", {"target": "kind"}, "no column.*It has: path, label, size"),
        ("size", "label", {"target": "label"}, "2 column"),
        ("label", "kind", {}, "Name the target"),
        ("path", "file", {}, "column 'path'"),
    ],
)
def test_a_fault_is_named(read, old, new, settings, message):
    with pytest.raises(DataError, match=message):
        read(CLEAN.replace(old, new), **settings)
