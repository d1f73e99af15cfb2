"""Label files, and the classes that labels give."""

import numpy as np
import pytest
from corpora import LABELS, NAMES, actor, labelled
from typer.testing import CliRunner

import mocax
from mocax.cli import app
from mocax.data.reading.labels import label_rows

NUMBERED = [str(number) for number in range(1, 13)]


@pytest.fixture
def read(tmp_path):
    """Reads a CSV file's text, and gives one of its channels for the clips `names`."""

    def read(text, names="abc", channel="label", encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        rows = label_rows(tmp_path / "labels.csv", list(names))
        return [rows[name][channel] for name in names]

    return read


def column(cells, delimiter):
    rows = zip(["file", *"abc"], ["label", *(f'"{cell}"' for cell in cells)], strict=True)
    return "\n".join(map(delimiter.join, rows))


def numbered(header, suffix=""):
    return "\n".join([header, *(f"{row},{13 - row}{suffix},x{13 - row}" for row in range(1, 13))])


def class_numbers(dataset):
    return dataset.collate(list(dataset))["label"].tolist()


@pytest.mark.parametrize("suffix", ["", ".bvh"])
@pytest.mark.parametrize(
    "titles", ["id,file", ",File Name", "name,path", "id,name", "subject,take"]
)
def test_the_header_says_which_column_names_the_clips(read, titles, suffix):
    assert read(numbered(f"{titles},label", suffix), NUMBERED) == [f"x{x}" for x in NUMBERED]


@pytest.mark.parametrize(
    ("titles", "suffix", "message"),
    [
        ("id,video", "", "'id', 'video' may name"),
        ("clip,file", ".bvh", "'clip', 'file' may name"),
        ("id,file", "_old.bvh", "no column names"),
        ("id,video", "_old.bvh", "'id', 'video' may name"),
    ],
)
def test_row_numbers_never_stand_in_for_names(read, titles, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(numbered(f"{titles},label", suffix), NUMBERED)


@pytest.mark.parametrize(
    "text",
    [
        "1,walk\n2,run",
        "walk,1\nrun,2",
        "0.bvh,jump\n1.bvh,walk\n2.bvh,run",
        ",label\n1,walk\n2,run",
        "sequence,label\n0,jump\n1,walk\n2,run",
        "My labels, by me, 2024\nid,label\n1,walk\nid,label\n2,run\nTotal,2",
        "sep=;\nfile;label;1\n1;walk;0,5\n2;run;1,5",
    ],
)
def test_other_layouts(read, text):
    assert read(text, "12") == ["walk", "run"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        ([".5", ".25", "-.75"], ",", [0.5, 0.25, -0.75]),
        (["+1", "\N{MINUS SIGN}2", "3"], ",", [1, -2, 3]),
        (["5.", "1E-2", "01.5"], "\t", [5.0, 0.01, 1.5]),
        (["1,2", "0,25", "3"], ";", [1.2, 0.25, 3.0]),
        (["1.200", "0.5", "3"], ";", [1.2, 0.5, 3.0]),
        (["1.200", "2.500", "3"], ",", [1.2, 2.5, 3.0]),
        (["02", "127", "10"], ",", ["02", "127", "10"]),
        (["360", "ollie", "grab"], ",", ["360", "ollie", "grab"]),
        (["2024-01-02", "01.02.2024", "3rd"], ";", ["2024-01-02", "01.02.2024", "3rd"]),
    ],
)
def test_numbers_are_read_as_they_were_meant(read, cells, delimiter, expected):
    assert repr(read(column(cells, delimiter))) == repr(expected)


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1", "NA", "3"], ","),
        (["1", "#DIV/0!", "n/a"], ","),
        (["1", "2O", "3"], ","),
        (["1", "1,2", "3,4"], "\t"),
        (["1", "1,200", "3,400"], ","),
        (["900", "1.200", "1.500"], ";"),
        (["0,5", "1.200", "1,5"], ";"),
        (["1", "1.200,50", "2.400,75"], ";"),
        (["1", "1\N{NO-BREAK SPACE}200", "2 400"], ";"),
        (["1", "50%", "75%"], ","),
        (["1", "1.5 m", "1.7 m"], ","),
    ],
)
def test_an_unclear_number_is_named_unless_its_clip_is_left_out(read, cells, delimiter):
    with pytest.raises(ValueError, match="line 3: the column 'label'") as error:
        read(column(cells, delimiter))
    assert repr(cells[1]) in str(error.value)
    assert read(column(cells, delimiter), "a") == [float(cells[0].replace(",", "."))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_files_with_accents_in_excels_encodings(read, encoding):
    for word in ("café", "läuft", "Ö", "½ tour", "œuf", "coração", "Šimon", "größe"):
        assert read(f"{word}.bvh;{word}", [word], encoding=encoding) == [word]


def write_labels(path, words, encoding):
    path.write_text(
        "".join(f"clip {i},{x}\n" for i, x in enumerate(["label", *words], -1)), encoding
    )
    return path


# Read as Windows-1252, the two of each pair differ only in case.
@pytest.mark.parametrize(
    ("encoding", "words"),
    [("gbk", ["跑", "劈"]), ("big5", ["踢", "請"]), ("shift_jis", ["アップ", "ヂップ"])],
)
def test_classes_are_never_merged_on_a_guess(tmp_path, encoding, words):
    clips, labels = [actor(0)] * 2, write_labels(tmp_path / "labels.csv", words, encoding)
    with pytest.warns(UserWarning, match="not merged into one class. Pass encoding="):
        guessed = mocax.MotionDataset.from_clips(clips, labels=labels)
    assert sorted(class_numbers(guessed)) == [0, 1]
    assert {*map(type, [*guessed.classes(), guessed[0]["label"]])} == {str}
    told = mocax.MotionDataset.from_clips(clips, labels=labels, encoding=encoding)
    assert [sample["label"] for sample in told] == words


def test_spellings_are_merged_as_far_as_the_encoding_is_sure(tmp_path):
    words = ["größe", "Größe.", "élan", "Élan"]
    options = {"clips": [actor(0)] * 4, "labels": write_labels(tmp_path / "a.csv", words, "cp1252")}
    with pytest.warns(UserWarning, match="'élan' and 'Élan'"):
        assert mocax.MotionDataset.from_clips(**options).classes() == ["größe", "Élan", "élan"]
    assert mocax.MotionDataset.from_clips(**options, encoding="cp1252").classes() == words[::2]


def test_folders_prepared_files_and_the_command_take_an_encoding(folder, tmp_path):
    labels = folder / "labels.csv"
    text = labels.read_text("utf-8").replace(",walk,", ",走路,").replace(",wave,", ",挥手,")
    labels.write_text(text, "gbk")
    command = ["prepare", folder, tmp_path / "a.npz", "--labels", labels, "--encoding", "gbk"]
    assert CliRunner().invoke(app, [*map(str, command)]).exit_code == 0
    mocax.preprocess_directory(folder, tmp_path / "b.npz", labels=labels, encoding="gbk")
    opened = [mocax.MotionDataset.from_preprocessed(tmp_path / x) for x in ("a.npz", "b.npz")]
    for dataset in (labelled(folder, encoding="gbk"), *opened):
        assert [sample["label"] for sample in dataset] == ["走路", "挥手"] * 3


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ("shift_jis", {}, "not in UTF-8 or Windows-1252; pass encoding="),
        ("gbk", {"classes": ["走"]}, "If that is garbled, pass encoding="),
        ("gbk", {"encoding": "utf-8"}, r"labels\.csv is not in encoding='utf-8'"),
        ("gbk", {"encoding": "chinese?!x"}, "not the name of an encoding"),
        ("gbk", {"encoding": "gbk", "labels": ["走"]}, "there is none"),
    ],
)
def test_a_wrong_encoding_is_named(tmp_path, written, options, message):
    labels = write_labels(tmp_path / "labels.csv", ["走" if written == "gbk" else "走ー"], written)
    with pytest.raises(ValueError, match=message):
        mocax.MotionDataset.from_clips([actor(0)], **{"labels": labels} | options)


def test_a_byte_order_mark_is_dropped_when_the_encoding_is_given(tmp_path):
    (path := tmp_path / "labels.csv").write_text("mood,file\ncalm,clip 0", "utf-8-sig")
    dataset = mocax.MotionDataset.from_clips([actor(0)], labels=path, encoding="utf-8")
    assert dataset[0]["mood"] == "calm"


def test_accents_as_macos_writes_them(read):
    assert read("cafe\u0301.bvh,e\u0301lan", ["café"]) == ["élan"]


def test_spellings_of_one_class_are_merged_into_the_commonest():
    labels = ["Walk", "walk", "walk\u200b", "sit down", "sit\xa0down", "cafe\u0301", "café", "walk"]
    dataset = mocax.MotionDataset.from_clips([actor(0)] * 8, labels=labels)
    assert dataset.classes() == ["café", "sit down", "walk"]
    assert (dataset[0]["label"], class_numbers(dataset)) == ("walk", [2, 2, 2, 1, 1, 0, 0, 2])


@pytest.mark.parametrize("odd", ["walk.", " WALK", "walk\0", "\uff57alk"])
def test_a_stray_mark_makes_no_class_of_its_own(odd):
    assert mocax.MotionDataset.from_clips([actor(0)] * 2, labels=[odd, "walk"]).classes() == [
        "walk"
    ]


def test_letters_that_differ_in_case_are_asked_about():
    with pytest.raises(ValueError, match="both 'a' and 'A'"):
        mocax.MotionDataset.from_clips([actor(0)] * 2, labels=["a", "A"])
    dataset = mocax.MotionDataset.from_clips([actor(0)] * 2, labels=["a", "A"], classes=["A", "a"])
    assert class_numbers(dataset) == [1, 0]


@pytest.mark.parametrize("kind", ["file", "mapping", "function"])
def test_classes_come_from_all_labels_and_survive_preparing(folder, tmp_path, kind):
    table = dict(zip(NAMES, LABELS, strict=True))
    labels = {"file": folder / "labels.csv", "mapping": table, "function": table.__getitem__}[kind]
    (folder / "unlabelled.bvh").write_text("not read")
    options = {"labels": labels, "filter_fn": lambda name: table.get(name) == "wave"}
    data = mocax.preprocess_directory(folder, tmp_path / "test.npz", **options)
    assert data["classes"]["label"] == ["walk", "wave"]
    for waves in (
        mocax.MotionDataset(folder, **options),
        mocax.MotionDataset.from_preprocessed(data),
    ):
        assert (waves.classes(), class_numbers(waves)) == (["walk", "wave"], [1, 1, 1])


def test_rows_of_other_folders_count_as_classes_and_a_total_does_not(folder):
    with (folder / "labels.csv").open("a") as file:
        file.write("elsewhere.bvh,jump,09\nTotal,7,\n")
    assert labelled(folder).classes() == ["jump", "walk", "wave"]


def test_a_filtered_clips_row_is_not_given_to_its_namesake(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\nWalk,slow\nb/run,fast")
    assert "b/walk" not in label_rows(tmp_path / "labels.csv", ["b/walk", "b/run"], ["walk"])


def test_every_way_to_make_a_dataset_takes_classes(folder, tmp_path):
    order, labels = ["run", "Wave", "walk"], folder / "labels.csv"
    plain = mocax.preprocess_directory(folder, tmp_path / "plain.npz", labels=labels)
    mocax.preprocess_directory(folder, tmp_path / "given.npz", labels=labels, classes=order)
    for dataset in (
        labelled(folder, classes={"label": order}),
        mocax.MotionDataset.from_clips([actor(0)] * 6, labels=LABELS, classes=np.array(order)),
        mocax.MotionDataset.from_preprocessed(plain, classes=order),
        mocax.MotionDataset.from_preprocessed(tmp_path / "given.npz"),
    ):
        assert (dataset.classes(), class_numbers(dataset)) == (order, [2, 1] * 3)


@pytest.mark.parametrize(
    ("label", "classes", "message"),
    [
        ("walk", ["run"], "lacks 'walk'"),
        ("walk", ["walk", "walk"], "more than once"),
        ("walk", {"walk", "run"}, "in order"),
        ("walk", "walk", "list of strings"),
        ("walk", {"action": ["walk"]}, "the labels are"),
        (3, [3], "orders strings"),
    ],
)
def test_bad_classes_are_refused(label, classes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mocax.MotionDataset.from_clips([actor(0)], labels=[label], classes=classes)
