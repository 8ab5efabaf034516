import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "envhub.settings")
site = get_asgi_application()

from envhub.accounts.uploads import limit_bodies  # noqa: E402
from envhub.gym.asgi import wrap  # noqa: E402

application = wrap(limit_bodies(site))
