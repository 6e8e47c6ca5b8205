"""Users, with their roles, API tokens, teams and deputies."""

from typing import ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils.translation import pgettext_lazy

from audit.fields import AnyText
from audit.now import Now
from audit.text import folded


class Role(models.TextChoices):
    AGENT = "agent"
    REVIEWER = "reviewer"
    OPERATOR = "operator"
    AUDITOR = "auditor"
    ADMIN = "admin"


ROLE_NAMES = {
    Role.AGENT: pgettext_lazy("role", "agent"),
    Role.REVIEWER: pgettext_lazy("role", "reviewer"),
    Role.OPERATOR: pgettext_lazy("role", "operator"),
    Role.AUDITOR: pgettext_lazy("role", "auditor"),
    Role.ADMIN: pgettext_lazy("role", "admin"),
}


def role_name(role: str) -> str:
    """Return a role as a word of the active language."""
    return str(ROLE_NAMES[Role(role)])


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(username=User.normalize_username(username or ""))


class User(AbstractBaseUser):
    """A person or an agent.

    Users are deactivated and never deleted, so a name in the trail always means the same user.
    """

    username = models.CharField(max_length=150, unique=True)
    roles = ArrayField(models.TextField(choices=Role.choices))
    groups = ArrayField(models.TextField(), default=list)
    is_active = models.BooleanField(default=True)
    # The console's language, as a code from `settings.LANGUAGES`. Empty follows the browser.
    language = models.TextField(db_default="", default="")
    # Raising it ends all of the user's sessions.
    session_epoch = models.PositiveIntegerField(db_default=0, default=0)
    created_at = models.DateTimeField(db_default=Now())

    objects: ClassVar[UserManager] = UserManager()
    USERNAME_FIELD = "username"

    @property
    def is_active_reviewer(self) -> bool:
        return self.is_active and Role.REVIEWER in self.roles

    def get_session_auth_hash(self) -> str:
        return f"{super().get_session_auth_hash()} {self.session_epoch}"

    @classmethod
    def normalize_username(cls, username: str) -> str:
        # Otherwise "Clerk" could check what "clerk" made.
        return folded(username).strip()


class Token(models.Model):
    """An API token. Only its digest is stored."""

    user = models.ForeignKey(User, models.PROTECT, related_name="tokens")
    name = AnyText(default="")
    digest = models.TextField(unique=True)
    created_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"token {self.pk} of {self.user}"


class Team(models.Model):
    """A team of the policy in force. `teams.store` copies it here, for the layers below the policy.

    The row named ALL_TEAMS has the groups that oversee all teams.
    """

    name = models.TextField(primary_key=True)
    groups = ArrayField(models.TextField())
    # Names and patterns.
    workflows = ArrayField(models.TextField(), default=list)
    tools = ArrayField(models.TextField(), default=list)

    def __str__(self) -> str:
        return self.name


class Delegation(models.Model):
    """A reviewer's absence, during which their deputy sees and decides with their groups."""

    user = models.OneToOneField(User, models.PROTECT, primary_key=True, related_name="delegation")
    deputy = models.ForeignKey(User, models.PROTECT, related_name="+")
    starts_at = models.DateTimeField()
    # The first moment at which it no longer holds.
    ends_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.deputy} for {self.user}"


class CacheEntry(models.Model):
    """The table of Django's cache, which counts failed sign-ins. Redis may forget at any time."""

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.cache_key
