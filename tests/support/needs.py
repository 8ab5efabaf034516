import os

import pytest


def missing(reason):
    """Skip for want of a service or a tool. CI installs them all, so there it is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test: {reason}")
    pytest.skip(reason)
