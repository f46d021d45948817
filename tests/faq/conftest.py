import pytest

import qgkit


@pytest.fixture(scope="session")
def sample_faq(sample_policy):
    return qgkit.make_faq(sample_policy)
