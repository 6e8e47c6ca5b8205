"""Django's settings, read from the environment and from AGENTOPS_HOME.

docs/reference/settings.md lists the variables. A bad value stops the start, with a message that
names it.
"""

import json
import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import environ
from django.conf import global_settings
from django.core.exceptions import ImproperlyConfigured

from agentops.db.pools import RECONNECTING, Connection
from agentops.stack.home import Home, Launch
from agentops.stack.options import listed_apps

env = environ.Env()
home = Home.current()
# What `agentops up` last ran with. Commands in other terminals use the same apps and address.
launch = home.last_launch() or Launch(apps=[], directory="", url="http://127.0.0.1:8000")


def _read_number(variable: str, default: float, *, low: float, high: float) -> float:
    given = os.environ.get(variable) or default
    try:
        if low <= float(given) <= high:
            return float(given)
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{variable} must be a number from {low} to {high}; got {given!r}.")


def _read_boolean(variable: str) -> bool:
    # django-environ would take a misspelt value for false.
    given = os.environ.get(variable, "").strip().lower()
    if given not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise ImproperlyConfigured(f"{variable} must be true or false; got {given!r}.")
    return given in ("1", "true", "yes", "on")


def _read_days(variable: str, default: int) -> timedelta:
    return timedelta(days=_read_number(variable, default, low=0, high=36500))


def _read_audit_key() -> bytes:
    given = os.environ.get("AGENTOPS_AUDIT_KEY", "").strip() or home.secret("audit")
    if not re.fullmatch(r"[0-9a-fA-F]{64}", given):
        raise ImproperlyConfigured("AGENTOPS_AUDIT_KEY must be 64 hex digits: openssl rand -hex 32")
    return bytes.fromhex(given)


def _read_archive_storage() -> dict[str, object]:
    given = os.environ.get("AGENTOPS_ARCHIVE_STORAGE")
    if not given:
        options = {"location": home.path / "archives", "file_permissions_mode": 0o600}
        return {"BACKEND": "audit.archives.DurableStorage", "OPTIONS": options}
    try:
        return dict(json.loads(given))
    except (ValueError, TypeError):
        raise ImproperlyConfigured(
            'AGENTOPS_ARCHIVE_STORAGE must be JSON like {"BACKEND": "...", "OPTIONS": {...}}.'
        ) from None


def _read_oidc_providers() -> list[dict[str, object]]:
    names = [f"AGENTOPS_OIDC_{part}" for part in ("URL", "CLIENT_ID", "CLIENT_SECRET")]
    values = [os.environ.get(name, "").strip() for name in names]
    if not any(values):
        return []
    if not all(values):
        raise ImproperlyConfigured(f"Set all of {', '.join(names)}, or none.")
    url, client_id, secret = values
    return [
        {
            "provider_id": "sso",
            "name": os.environ.get("AGENTOPS_OIDC_NAME", ""),
            "client_id": client_id,
            "secret": secret,
            "settings": {"server_url": url.rstrip("/")},
        }
    ]


def _read_log_format() -> str:
    given = os.environ.get("AGENTOPS_LOG_FORMAT", "").strip().lower()
    if given not in ("", "json", "text"):
        raise ImproperlyConfigured(f"AGENTOPS_LOG_FORMAT must be json or text; got {given!r}.")
    return given or ("text" if sys.stderr.isatty() else "json")


# AgentOps

apps_are_given = "AGENTOPS_APPS" in os.environ
AGENTOPS_APPS = listed_apps() if apps_are_given else launch.apps
AGENTOPS_APPS_DIRECTORY = str(Path.cwd()) if apps_are_given else launch.directory
AGENTOPS_URL = (os.environ.get("AGENTOPS_URL") or launch.url).rstrip("/")
AGENTOPS_LEASE_SECONDS = _read_number("AGENTOPS_LEASE_SECONDS", 15, low=1, high=3600)
AGENTOPS_CHECKPOINT_DAYS = _read_number("AGENTOPS_CHECKPOINT_DAYS", 7, low=0, high=36500)
# 200 a second, so that a bulk import or hard polling passes, and only a runaway is refused.
AGENTOPS_REQUESTS_PER_MINUTE = int(
    _read_number("AGENTOPS_REQUESTS_PER_MINUTE", 12_000, low=1, high=10**9)
)
AGENTOPS_AUTO_APPROVE = _read_boolean("AGENTOPS_AUTO_APPROVE")
AGENTOPS_SINGLE_PERSON = _read_boolean("AGENTOPS_SINGLE_PERSON")
mcp_servers = os.environ.get("AGENTOPS_MCP_SERVERS") or next(home.path.glob("mcp.json"), None)
AGENTOPS_MCP_SERVERS = Path(mcp_servers).expanduser() if mcp_servers else None
REDIS_URL = home.redis_url()

# The audit trail

AUDIT_SEED = _read_audit_key()
AUDIT_SEALS = Path(os.environ.get("AGENTOPS_SEALS") or home.path / "seals").expanduser()
AUDIT_ARCHIVE_AFTER = _read_days("AGENTOPS_ARCHIVE_DAYS", 365)
# Seven years, three years and one year, each with as many leap days as it can contain.
AUDIT_RETENTION = {
    "transaction": _read_days("AGENTOPS_TRANSACTION_DAYS", 7 * 365 + 2),
    "interaction": _read_days("AGENTOPS_INTERACTION_DAYS", 3 * 365 + 1),
    "system": _read_days("AGENTOPS_SYSTEM_DAYS", 365 + 1),
}
STORAGES = {**global_settings.STORAGES, "archives": _read_archive_storage()}

# Hosts, HTTPS and cookies

public_url = urlsplit(AGENTOPS_URL)
if public_url.scheme not in ("http", "https") or not public_url.hostname or public_url.path:
    raise ImproperlyConfigured(
        f"AGENTOPS_URL must be like https://agentops.example.com; got {AGENTOPS_URL!r}."
    )

SECRET_KEY = os.environ.get("AGENTOPS_SECRET_KEY") or home.secret("django")
ALLOWED_HOSTS = [
    "127.0.0.1",
    "localhost",
    "[::1]",
    public_url.hostname,
    *os.environ.get("AGENTOPS_ALLOWED_HOSTS", "").replace(",", " ").split(),
]
CSRF_TRUSTED_ORIGINS = [AGENTOPS_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = public_url.scheme == "https"
if SECURE_SSL_REDIRECT:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# These are requested from behind the proxy: over plain HTTP, and under any host name.
PROBE_PATHS = ["/healthz", "/readyz", "/metrics"]
SECURE_REDIRECT_EXEMPT = [f"^{path.removeprefix('/')}$" for path in PROBE_PATHS]
# Cookies ignore the port, and other Django sites may share this host.
SESSION_COOKIE_NAME = "agentops_session"
CSRF_COOKIE_NAME = "agentops_csrf"
CSRF_FAILURE_VIEW = "agentops.console.views.errors.stale_form"
SESSION_COOKIE_AGE = 12 * 3600

# Apps, middleware and pages

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "pgtrigger",
    "audit",
    "approvals",
    "agentops.accounts",
    "agentops.tasks",
    "agentops.files",
    "agentops.guards",
    "agentops.engine",
    "agentops.agents",
    "agentops.health",
    "agentops.notify",
    "agentops.console",
    "agentops.commands",
]
MIDDLEWARE = [
    "agentops.site.middleware.ignore_host_of_probes",
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "agentops.console.middleware.language_of_browser",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "agentops.console.middleware.language_of_user",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "agentops.api.errors.WrongMethodMiddleware",
    "agentops.console.middleware.content_security_policy",
]
ROOT_URLCONF = "agentops.site.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).resolve().parents[2] / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "agentops.console.context_processors.page_frame",
            ],
            "builtins": [
                "django.templatetags.i18n",
                "agentops.console.templatetags.console",
                "agentops.console.templatetags.badges",
                "agentops.console.templatetags.files",
            ],
        },
    }
]
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True
# Room for the largest storable value and the request around it.
DATA_UPLOAD_MAX_MEMORY_SIZE = 2 * 1024 * 1024

# Languages and times

# Workers, commands and the API use this one, and so does whatever is stored.
LANGUAGE_CODE = "en"
# Each is named in its own language, so that its readers can find it.
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LANGUAGE_COOKIE_NAME = "agentops_language"
LOCALE_PATHS = [Path(__file__).resolve().parents[1] / "locale"]
FORMAT_MODULE_PATH = "agentops.locale"
TIME_ZONE = "UTC"

# Signing in

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
    {"NAME": "agentops.accounts.passwords.UnlikeUsernameValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "overview"
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "accounts_cacheentry",
        # A full cache drops entries, and with them the count of someone's failures.
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}
AGENTOPS_REQUIRE_TOTP = _read_boolean("AGENTOPS_REQUIRE_TOTP")
AGENTOPS_OIDC_CLAIM = os.environ.get("AGENTOPS_OIDC_CLAIM") or "email"
AGENTOPS_OIDC_MAPPING = os.environ.get("AGENTOPS_OIDC_MAPPING", "").strip()
ACCOUNT_ADAPTER = "agentops.accounts.sign_in.AccountAdapter"
ACCOUNT_FORMS = {"login": "agentops.accounts.sign_in.SignInForm"}
ACCOUNT_DEFAULT_HTTP_PROTOCOL = public_url.scheme
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SIGNUP_FIELDS = ["username*", "password1*"]
ACCOUNT_USER_MODEL_EMAIL_FIELD = None
ACCOUNT_SESSION_REMEMBER = True
# Only failures count, because a whole office may share one address.
ACCOUNT_RATE_LIMITS = {"login": None, "login_failed": "20/5m/ip,5/5m/key"}
MFA_FORMS = {
    "authenticate": "agentops.accounts.second_factor.AuthenticateForm",
    "reauthenticate": "agentops.accounts.second_factor.ReauthenticateForm",
    "activate_totp": "agentops.accounts.second_factor.ActivateTOTPForm",
}
MFA_TOTP_ISSUER = "AgentOps"
MFA_TOTP_TOLERANCE = 1
SOCIALACCOUNT_ADAPTER = "agentops.accounts.sign_in.ProviderAdapter"
# A link starts single sign-on, because the Content-Security-Policy lets no form lead elsewhere.
SOCIALACCOUNT_LOGIN_ON_GET = True
SOCIALACCOUNT_PROVIDERS = {
    "openid_connect": {"APPS": _read_oidc_providers(), "OAUTH_PKCE_ENABLED": True}
}

# PostgreSQL and Redis

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
database = env.db_url_config(home.database_url(), engine="agentops.db.backend")
database["CONN_HEALTH_CHECKS"] = True
database["OPTIONS"] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
    **database.get("OPTIONS", {}),
    "pool": {
        "connection_class": Connection,
        "min_size": 1,
        "max_size": 10,
        "timeout": 15,
        **RECONNECTING,
    },
}
DATABASES = {"default": database}

CHANNEL_LAYERS = {
    "default": {
        # The default layer drops idle sockets after five seconds with redis-py 8.
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": "agentops"},
    }
}

# Logging

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {"()": "agentops.site.log_formatters.JsonFormatter"},
        "text": {"()": "agentops.site.log_formatters.TextFormatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _read_log_format()}},
    "root": {
        "handlers": ["stderr"],
        "level": os.environ.get("AGENTOPS_LOG_LEVEL", "WARNING").upper(),
    },
    "loggers": {"django.request": {"level": "ERROR"}, "psycopg.pool": {"level": "ERROR"}},
}
