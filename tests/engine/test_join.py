import pandas as pd
import pyarrow as pa
import pytest

from tests.batches import score
from tests.harness import ROOT, SEVERAL, Project
from tests.tables import payments, six_rows

IEEE = ROOT.parent / "shared" / "data" / "ieee_cis"


def assert_same(found, expected):
    found = found.to_pandas()[list(expected)]
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_dtype=False)


def test_joins_equal_pandas_and_missing_keys_join_nothing(tmp_path, runner):
    project, (train, test) = Project(tmp_path, runner), payments()
    sellers = train.select(["card", "shop"]).to_pandas().drop_duplicates().sample(frac=0.7, random_state=0)
    sellers["region"] = [f"r{number % 5}" for number in range(len(sellers))]
    regions = pd.DataFrame({"region": ["r0", "r1", "r2", None, None], "tax": [0.1, None, 0.3, 9, 9]})
    project.write("sellers.parquet", pa.Table.from_pandas(sellers), 20)  # Its cards are floats.
    project.write("regions.parquet", regions)
    joins = [{"table": "sellers.parquet", "key": ["card", "shop"]}, {"table": "regions.parquet", "key": "region"}]
    data = {"join": joins, "where": "region is distinct from 'r4'"}
    published = project.define(train, test, data, features=[{"count": "region"}], engine=SEVERAL).features()

    rows = pd.concat([train.to_pandas(), test.to_pandas()]).merge(sellers.dropna(), how="left")
    rows = rows.merge(regions.dropna(subset="region"), how="left").query("region != 'r4'")
    rows["region_count"] = rows.groupby("region", dropna=False)["id"].transform("size")
    tables = [published.table(role).select(["id", "region", "tax", "region_count"]) for role in ("train", "test")]
    assert_same(pa.concat_tables(tables), rows[tables[0].column_names])
    assert score(project, tmp_path / "test.parquet").equals(published.table("test"))


def test_side_columns_of_any_type_and_a_side_table_that_matches_nothing(project):
    project.write("side.parquet", {"id": [2, 9], "tags": [["a"], []], "none": [None, None]})
    project.write("other.csv", "k,far\nz,1\n")
    joins = [{"table": "side.parquet", "key": "id"}, {"table": "other.csv", "key": "k"}]
    published = project.define(six_rows(), data={"join": joins}, engine=SEVERAL).features()
    assert published.values("tags") == [None, ["a"], None, None, None, None]
    assert published.values("none") == published.values("far") == [None] * 6


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([{"id": [1, 77], "z": [1, 2]}, {"id": [77.0], "z": [3]}], "several rows with id = 77"),
        ([{"id": [1], "x": [1]}], '"x" clashes'),
        ([{"id": [1], "y": [1]}], '"y" clashes'),
        ([{"ident": [1], "z": [1]}], 'no column "id"'),
        ([{"id": ["1"], "z": [1]}], "cannot be reconciled"),
    ],
)
def test_a_bad_side_table_is_refused(project, files, cause):
    for number, columns in enumerate(files):
        project.write(f"side/{number}.parquet", columns)
    assert cause in project.define(six_rows(), data={"join": {"table": "side", "key": "id"}}).refusal()


@pytest.mark.skipif(not IEEE.exists(), reason="the IEEE-CIS data may not be redistributed, and is not here")
def test_the_ieee_identity_file(project):
    join = {"table": str(IEEE / "identity.csv.gz"), "key": "TransactionID"}
    published = project.define(IEEE / "transactions.parquet", data={"target": "isFraud", "join": join}).features()
    ids = pd.read_parquet(IEEE / "transactions.parquet", columns=["TransactionID"])
    expected = ids.merge(pd.read_csv(join["table"], usecols=["TransactionID", "id_02", "id_31", "DeviceInfo"]), "left")
    assert 0 < expected["id_02"].count() < len(expected)
    assert_same(published.table("train").select(list(expected)), expected)
