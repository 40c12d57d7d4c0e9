"""Every request has the one identity that the user gave, and a denial ends a command at once. All on loopback."""

import base64
import json
import re
import sys
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from keyfold.errors import InputError
from keyfold.io.file_systems import clouds, remote
from keyfold.io.file_systems.base import AccessError
from keyfold.progress import SILENT
from tests.batches import done, refused
from tests.harness import spark_runner
from tests.io.test_lakes_on_s3 import write_delta, write_iceberg
from tests.io.test_s3 import bucket, proxy, running_proxy, s3  # noqa: F401
from tests.servers import HOST

# ruff: noqa: F811

KEYS = "aws_access_key_id = OFTHEPROFILE\naws_secret_access_key = dummy"
ROLE = "role_arn = arn:aws:iam::123456789012:role/reader"
ASSUMED = f"{ROLE}\nsource_profile = base\n[profile base]\n{KEYS}"
PRINTED = json.dumps({"Version": 1, "AccessKeyId": "OFTHEPROGRAM", "SecretAccessKey": "dummy"})


@pytest.fixture
def use_profile(project, proxy, monkeypatch):
    def use(settings):
        project.write("token", "dummy")
        project.write("keys.py", f"print({PRINTED!r})")
        settings = settings.replace("@", str(project.folder))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(project.write("config", f"[profile work]\n{settings}\n")))
        monkeypatch.setenv("AWS_PROFILE", "work")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://{HOST}:{proxy.port}")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        proxy.requests.clear()

    return use


def identities(proxy):
    """Of the requests to the store. Those for a role's keys go to the root."""
    signatures = (headers.get("Authorization", "") for _, path, headers in proxy.requests if path != "/")
    return {found[1] if (found := re.search(r"Credential=(\w+)", text)) else None for text in signatures}


def write_large(project, place, proxy):
    rows = pa.table({"x": np.random.default_rng(0).random(150_000), "y": np.arange(150_000) % 2})
    (place / "a.parquet").write(content := project.write("a.parquet", rows).read_bytes())
    assert len(content) > remote.SMALL_FILE_BYTES


@pytest.mark.parametrize(
    ("settings", "key", "write"),
    [
        (KEYS, "OFTHEPROFILE", write_large),
        (ASSUMED, "ASIA", write_large),
        (f"{ROLE}\nweb_identity_token_file = @/token", "ASIA", write_large),
        (f"credential_process = {sys.executable} @/keys.py", "OFTHEPROGRAM", write_large),
        (ASSUMED, "ASIA", write_delta),
        (ASSUMED, "ASIA", write_iceberg),
    ],
    ids=["keys", "role", "web identity", "program", "delta", "iceberg"],
)
def test_a_job_reads_and_writes_with_one_identity(
    project, bucket, proxy, use_profile, monkeypatch, settings, key, write
):
    write(project, bucket / "t", proxy)
    source = str(bucket / "t")
    if write is write_iceberg:
        catalog = {"type": "sql", "uri": f"sqlite:///{project.folder}/catalog.db"}
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"shop": catalog}})
        source = "iceberg://shop/db.t"
    use_profile(settings)
    done(project.define(data={"train": source}, output=str(bucket / "out")).command("features"))
    (identity,) = identities(proxy)
    assert identity.startswith(key)


def test_a_profile_may_name_the_server(bucket, proxy, use_profile, monkeypatch):
    use_profile(f"{KEYS}\nendpoint_url = http://{HOST}:{proxy.port}")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", lambda _: pytest.fail("Amazon would be asked"))
    assert bucket.storage_options()["endpoint"] == f"http://{HOST}:{proxy.port}"


@pytest.mark.parametrize(
    "settings",
    [
        ASSUMED,
        f"{ROLE}\nsource_profile = absent",
        f"{ROLE}\nweb_identity_token_file = @/absent",
        f"credential_process = {sys.executable} @/absent.py",
        "credential_process = @/absent",
    ],
    ids=["denied", "no source", "no token", "failing program", "no program"],
)
def test_keys_that_cannot_be_had_are_status_2(project, bucket, proxy, use_profile, settings):
    use_profile(settings)
    proxy.fault = lambda *_: 403
    assert "cannot get credentials" in refused(project.define(data={"train": str(bucket / "t")}).command("features"))
    assert not identities(proxy)


def test_so_are_keys_that_cannot_be_renewed(bucket, proxy, use_profile, monkeypatch):
    use_profile(KEYS)
    monkeypatch.setattr(clouds, "timedelta", lambda **_: timedelta(0))
    (bucket / "a").write(b"")
    monkeypatch.setattr(bucket.file_system._session, "get_credentials", partial(open, "/absent/token"))
    with pytest.raises(AccessError, match="cannot get credentials"):
        (bucket / "a").read()


@pytest.mark.parametrize(
    ("write", "name"), [(write_large, ".parquet"), (write_delta, ".json"), (write_iceberg, ".avro")]
)
def test_a_file_that_is_listed_but_denied_is_status_2_at_once(project, bucket, proxy, write, name):
    write(project, bucket / "t", proxy)
    denied = []
    proxy.fault = lambda method, path: denied.append(path) or 403 if method == "GET" and path.endswith(name) else None
    assert "403" in refused(project.define(data={"train": str(bucket / "t")}).command("features"))
    assert len(denied) < 10


@pytest.mark.parametrize("root", ["gs://bucket", "az://bucket"])
def test_a_denial_by_another_cloud_is_status_2_at_once(project, proxy, monkeypatch, root):
    address, key = f"http://{HOST}:{proxy.port}", base64.b64encode(b"dummy").decode()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=ada;AccountKey={key};BlobEndpoint={address}")
    proxy.fault = lambda *_: 403
    assert "access is denied" in refused(project.define(data={"train": f"{root}/t"}).command("features"))
    assert len(proxy.requests) < 10


@pytest.mark.spark
def test_a_denial_in_a_spark_task_is_status_2(spark):
    def denied(_):
        raise AccessError("access is denied")

    with pytest.raises(InputError, match="access is denied"):
        spark_runner(spark).map(denied, 1, "Reading", SILENT)
