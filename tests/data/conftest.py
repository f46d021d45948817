import logging

import pytest


@pytest.fixture
def captured_log(caplog, monkeypatch):
    """`caplog`, even after a command has given qgkit's logger a handler of its own."""
    monkeypatch.setattr(logging.getLogger("qgkit"), "propagate", True)
    caplog.set_level(logging.INFO, "qgkit")
    return caplog
