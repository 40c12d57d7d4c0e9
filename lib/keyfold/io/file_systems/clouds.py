"""How each cloud's object store is addressed, and where its credentials come from."""

import functools
import os
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow.fs as pafs
from obstore.store import AzureStore, GCSStore, S3Store

from keyfold.io.file_systems.base import AccessError, StoreError
from keyfold.io.file_systems.object_store import ObjectStore
from keyfold.io.file_systems.remote import first_line

_NO_KEYS = "cannot get credentials"


class S3(ObjectStore):
    @property
    def _bucket(self) -> str:
        return self.root.removeprefix("s3://")

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or os.getenv("AWS_ENDPOINT")
        endpoint = endpoint or self._profile_endpoint()
        region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        if endpoint:  # The store may not be Amazon's, so Amazon is not asked for the region.
            url = endpoint if "://" in endpoint else f"https://{endpoint}"
            return {"endpoint": url.rstrip("/"), "region": region or self._profile_region() or "us-east-1"}
        try:
            return {"region": pafs.resolve_s3_region(self._bucket)}
        except OSError as error:
            if region := region or self._profile_region():
                return {"region": region}
            raise (FileNotFoundError if "not found" in str(error) else StoreError)(first_line(error)) from None

    @functools.cached_property
    def _session(self) -> Any:
        """obstore reads keys from the environment, but no profile or single sign-on. AWS's own library does."""
        import botocore.session

        return botocore.session.get_session()

    def _profile_endpoint(self) -> str | None:
        from botocore.configprovider import ConfiguredEndpointProvider

        return ConfiguredEndpointProvider(self._session.full_config, self._session.get_scoped_config(), "s3").provide()

    def _profile_region(self) -> str | None:
        return self._session.get_config_variable("region")

    def _keys(self) -> dict[str, Any]:
        """The current keys, or none for anonymous access."""
        try:
            if (found := self._session.get_credentials()) is None:
                return {}
            keys = found.get_frozen_credentials()
        except Exception as error:  # botocore also passes on what a missing token file or a helper program raises.
            raise StoreError(first_line(error)) if _may_pass(error) else AccessError(_no_keys(error)) from None
        return {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}

    def _connect(self, **options: Any) -> S3Store:
        if not os.getenv("AWS_ACCESS_KEY_ID"):
            if self._keys():
                # botocore renews a role's keys ten minutes or more before they expire.
                lasting = timedelta(minutes=9)
                options["credential_provider"] = lambda: self._keys() | {"expires_at": datetime.now(UTC) + lasting}
            else:
                options["skip_signature"] = True
        # Not every store that speaks S3 has the bulk form, and keyfold deletes one file at a time.
        return S3Store(self._bucket, disable_bulk_delete=True, **self._settings, **options)

    def storage_options(self) -> dict[str, str]:
        options = self._retrying("", lambda: self._settings | {"allow_http": "true"})
        if not os.getenv("AWS_ACCESS_KEY_ID"):
            options |= self._retrying("", self._keys) or {"skip_signature": "true"}
        return {name: value for name, value in options.items() if value}

    def _lasting_error(self, path: str, error: Exception) -> Exception | None:
        # By the text, since obstore passes on no more of an error that it meets while it renews the keys.
        if refused := re.search(f"{_NO_KEYS}.*", str(error)):
            return AccessError(f"{self.root}: {refused[0]}")
        if type(error).__module__.startswith("botocore"):
            return AccessError(f"{self.root}: {_no_keys(error)}")
        return super()._lasting_error(path, error)


def _no_keys(error: Exception) -> str:
    return f"{_NO_KEYS} ({first_line(error)}). Check the AWS profile."


def _may_pass(error: Exception) -> bool:
    """Whether a service that hands out keys was out of reach or busy. Otherwise it said no, or the profile is wrong."""
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        return error.response["ResponseMetadata"]["HTTPStatusCode"] >= 429 or "Throttl" in str(error)
    if isinstance(error, exceptions.CredentialRetrievalError):
        return bool(error.kwargs["provider"] == "container-role")
    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


class GoogleCloudStorage(ObjectStore):
    def storage_options(self) -> dict[str, str]:
        if emulator := os.getenv("STORAGE_EMULATOR_HOST"):
            url = emulator if "://" in emulator else f"http://{emulator}"
            return {"base_url": url.rstrip("/"), "skip_signature": "true"}
        return {}

    def _connect(self, **options: Any) -> GCSStore:
        settings: Any = self.storage_options()
        return GCSStore(self.root.partition("://")[2], config=settings, **options)


class Azure(ObjectStore):
    def storage_options(self) -> dict[str, str]:
        """From a connection string, if there is one. obstore reads Azure's other variables itself."""
        names = {"AccountName": "account_name", "AccountKey": "account_key", "SharedAccessSignature": "sas_key"}
        names["BlobEndpoint"] = "endpoint"
        fields = re.findall(r"(\w+)=([^;]+)", os.getenv("AZURE_STORAGE_CONNECTION_STRING", ""))
        options = {names[field]: value for field, value in fields if field in names}
        named = re.search(r"@([^.]+)", self.root)
        return {} if named and options.get("account_name", named[1]) != named[1] else options

    def _connect(self, **options: Any) -> AzureStore:
        settings: Any = self.storage_options()
        url = re.sub(r"^wasbs?(://[^.]*)\.blob\.", r"abfss\1.dfs.", self.root)  # Hadoop's older name for the store.
        return AzureStore.from_url(url, config=settings, **options)
