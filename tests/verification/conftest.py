import functools

import pytest
from verification.models import verdict


@pytest.fixture
def verify(tmp_path):
    return functools.partial(verdict, tmp_path)
