"""The real settings, with a data folder of this process's own."""

import atexit
import os
import shutil
import tempfile

os.environ["ENVHUB_HOME"] = _home = tempfile.mkdtemp(prefix="envhub-test-")
_owner = os.getpid()
atexit.register(lambda: os.getpid() == _owner and shutil.rmtree(_home, ignore_errors=True))

from envhub.settings import *  # noqa: E402, F403
from envhub.settings import ALLOWED_HOSTS, DATABASES, HOME  # noqa: E402

ALLOWED_HOSTS.append("testserver")
# On disk, so that locking behaves as it does for users.
_sqlite = "sqlite" in DATABASES["default"]["ENGINE"]
DATABASES["default"]["TEST"] = {"NAME": str(HOME / "test.sqlite3") if _sqlite else f"envhub_test_{_owner}"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
