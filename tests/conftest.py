import pytest

pytest.register_assert_rewrite("support")

from support.site import Site  # noqa: E402


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture(scope="module")
def shared():
    """For a module whose tests all use one domain."""
    site = Site()
    yield site
    site.close()
