"""A data folder that lasts as long as a benchmark."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.site import Site


def is_quick(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small size")
    return parser.parse_args().quick


@contextmanager
def scratch_site() -> Iterator[Site]:
    """Django is set up on it too. It uses SQLite unless ENVHUB_DATABASE_URL names an empty database."""
    import django

    with tempfile.TemporaryDirectory(prefix="envhub-benchmark-") as folder:
        os.environ |= {"ENVHUB_HOME": f"{folder}/home", "DJANGO_SETTINGS_MODULE": "envhub.settings"}
        django.setup()
        from envhub.core.database import migrate

        migrate()
        database = {name: value for name, value in os.environ.items() if name == "ENVHUB_DATABASE_URL"}
        yield Site(f"{folder}/home", **database)
