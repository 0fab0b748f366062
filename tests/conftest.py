"""Points the tests at the build in $OCTAVO_BUILD, by default ./build."""

import sys

import pytest

from support import BUILD, DATA

sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture
def shared_data():
    if not DATA.is_dir():
        pytest.skip(f"the public test data is not at {DATA}; set OCTAVO_DATA")
    return DATA
