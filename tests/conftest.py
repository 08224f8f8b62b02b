import pytest

pytest.register_assert_rewrite("support")

from support.site import Site  # noqa: E402


def pytest_generate_tests(metafunc):
    if "transport" in metafunc.fixturenames and metafunc.definition.get_closest_marker("transports"):
        metafunc.parametrize("transport", ["ZMQ", "NATIVE"], indirect=True, scope="module")


@pytest.fixture(scope="module")
def transport(request):
    return getattr(request, "param", None)


@pytest.fixture
def site(transport):
    site = Site(transport)
    yield site
    site.close()


@pytest.fixture(scope="module")
def shared(transport):
    """For a module whose tests all use one domain."""
    site = Site(transport)
    yield site
    site.close()
