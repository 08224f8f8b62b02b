"""What `@poolmgr.service` and `@poolmgr.around` accept."""

import math

import pytest

import poolmgr
from poolmgr.client.services import MARK
from poolmgr.server import api


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(api, "registry", api.ServiceRegistry())


def generator(values):
    yield from values


@pytest.mark.parametrize(
    ("options", "function", "message"),
    [
        ({"batch": 0}, len, "from 1 to 1024"),
        ({"batch": True}, len, "from 1 to 1024"),
        ({"batch": 2, "wait": math.nan}, len, "number of seconds"),
        ({"batch": 2, "wait": "5ms"}, len, "number of seconds"),
        ({"wait": 1}, len, "needs batch="),
        ({"typed": "yes"}, len, "True or False"),
        ({"batch": 2}, generator, "is a generator"),
        ({"batch": 2}, lambda: None, "must take the list"),
    ],
)
def test_bad_options_are_refused(options, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        poolmgr.service(**options)(function)
    assert api.registry.services == []


def test_a_service_stays_the_same_function_and_is_marked_if_it_can_be():
    def double(values):
        return values * 2

    assert poolmgr.service("TWICE", batch=8, typed=True)(double) is double
    assert getattr(double, MARK) == ("TWICE", True, 8)
    assert poolmgr.service(len) is len


def test_around_needs_a_generator():
    with pytest.raises(TypeError, match="must yield once"):
        poolmgr.around(lambda request: None)
