import importlib.metadata


def test_the_package_is_installed():
    assert importlib.metadata.version("poolmgr")
