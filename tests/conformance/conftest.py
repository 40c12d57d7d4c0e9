import pytest

from tests.doors import Spark


@pytest.fixture
def door(request, tmp_path):
    session = [request.getfixturevalue("spark")] if request.param is Spark else []
    with request.param(tmp_path, *session) as opened:
        yield opened
