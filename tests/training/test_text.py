"""Free text, scored by its words inside the folds."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from keyfold.engine.kernels.grouping import code
from keyfold.training import text
from keyfold.training.profile import Profile
from keyfold.training.splits import ids
from keyfold.training.text import TextScores, is_free_text
from tests.batches import read

MODEL = {"max_rounds": 20, "params": {"learning_rate": 0.2, "num_leaves": 4}}


def notes(rows, words=200):
    """Six words each, and the sum of their effects."""
    random = np.random.default_rng(0)
    vocabulary = np.array(["".join(letters) for letters in random.choice(list("abcdefghé"), (words, 6))])
    chosen = random.integers(words, size=(rows, 6))
    signal = random.normal(size=words)[chosen].sum(axis=1) + random.normal(size=rows)
    return [" ".join(row) for row in vocabulary[chosen]], signal


def test_a_text_that_decides_the_label_does_as_well_as_word_counts(project):
    texts, signal = notes(3000)
    labels, train = (signal > 0).astype(int), 2000
    test = {"note": [*texts[train:], None, "", "never seen before"]}
    published = project.define({"note": texts[:train], "y": labels[:train]}, test, model=MODEL).run()
    counts = CountVectorizer().fit_transform(texts)
    rival = LogisticRegression().fit(counts[:train], labels[:train]).decision_function(counts[train:])
    predictions = published.values("prediction", "predictions")
    held_out = roc_auc_score(labels[train:], predictions[:-3])
    assert held_out > roc_auc_score(labels[train:], rival) - 0.02
    assert published.metrics["auc"] == pytest.approx(held_out, abs=0.03)
    batch = project.write("one.parquet", {"note": [texts[train].upper()]})
    assert project.command("score", batch, "--out", project.folder / "scored").status == 0
    assert read(project.folder / "scored")["prediction"][0].as_py() == pytest.approx(predictions[0])


@pytest.mark.parametrize("leaks", [False, True], ids=["inside the folds", "control: on all rows"])
def test_noise_validates_at_chance(project, monkeypatch, leaks):
    if leaks:
        monkeypatch.setattr(TextScores, "columns", lambda self, _: self._terms @ self._fit(ids(self._labels >= 0), 1))
    labels = np.random.default_rng(1).integers(2, size=1500)
    auc = project.define({"note": notes(1500, words=2000)[0], "y": labels}, model=MODEL).run().metrics["auc"]
    assert auc > 0.8 if leaks else auc == pytest.approx(0.5, abs=0.05)


def test_no_row_is_scored_with_its_own_label_or_one_outside_the_fitted_rows(monkeypatch):
    monkeypatch.setattr(text, "PENALTIES", [1.0])  # All the fitted rows have a say in the choice among these.
    (texts, signal), fitted = notes(300), ids(np.arange(300) < 200)

    def scores(changed):
        labels = signal + 100 * np.isin(np.arange(300), changed)
        return TextScores(pa.array(texts), labels, None, 0, np.arange(300)).columns(fitted)[:, 0]

    before = scores([])
    assert scores([250]).tolist() == before.tolist()
    assert scores([7])[7] == before[7]
    assert scores([7])[8] != before[8]


def test_each_of_several_classes_gets_a_score(project):
    texts, signal = notes(1500)
    table = {"note": texts, "note_low": signal * 0, "y": np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1])]}
    published = project.define(
        table, {"note": ["a new note"], "note_low": [0.0]}, features=[{"count": "note"}], model=MODEL
    ).run()
    assert list(published.model_inputs())[:3] == ["note_words_low", "note_words_mid", "note_words_top"]
    assert published.metrics["auc"] > 0.75
    assert published.overview["model"]["baselines"][1]["gain"] == pytest.approx(0, abs=0.02)


def test_the_job_may_say_what_is_text(project):
    texts, signal = notes(300)
    table = {"note": texts, "tag": [note[:6] for note in texts], "y": signal}
    inputs = project.define(table, model={"categories": "note", "texts": "tag"}).run().model_inputs()
    assert inputs == {"note": [], "tag": None}


@pytest.mark.parametrize(
    ("spell", "expected"),
    [
        ("SQ *CAFE {0} NYC".format, True),
        (lambda number: "商品很好" + chr(0x4E00 + number), True),
        ("{0:08x}-77af".format, False),
        ("2024-01-01 10:{0}".format, False),
        (lambda number: f"New York {number % 5}", False),
    ],
)
def test_free_text_is_told_from_ids_and_categories(spell, expected):
    assert is_free_text(Profile.of(code(pa.array([None, *map(spell, range(400))])))) == expected
