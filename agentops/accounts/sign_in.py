"""How django-allauth signs people in here: nobody signs up, and all of it goes into the trail."""

import logging
from typing import Any

from allauth.account import signals
from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.forms import LoginForm
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa import signals as mfa_signals
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialLogin
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.contrib.auth import login
from django.db import transaction
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy
from requests import RequestException

from agentops.accounts import provider_groups
from agentops.accounts.models import User
from audit import trail
from audit.actors import SYSTEM, Actor

logger = logging.getLogger(__name__)

Claims = dict[str, Any]

ACTION_BY_SIGNAL = {
    signals.user_logged_in: "user.signed_in",
    signals.user_logged_out: "user.signed_out",
    signals.password_changed: "user.password_changed",
    mfa_signals.authenticator_added: "user.second_factor_added",
    mfa_signals.authenticator_removed: "user.second_factor_removed",
    mfa_signals.authenticator_reset: "user.recovery_codes_renewed",
}


class SignInForm(LoginForm):  # type: ignore[misc]
    """The sign-in form, whose field for the name is sent as "username" and not as "login"."""

    def add_prefix(self, field_name: str) -> str:
        return "username" if field_name == "login" else field_name


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    """Signing in with a password."""

    error_messages = DefaultAccountAdapter.error_messages | {
        "username_password_mismatch": gettext_lazy(
            "That name and password do not match an active user."
        ),
        "too_many_login_attempts": gettext_lazy(
            "Too many sign-ins have failed. Try again in five minutes."
        ),
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, request: HttpRequest, level: int, *args: str, **kwargs: Any) -> None:
        """Show allauth's messages, except those that say that someone has signed in or out."""
        template_name = str(args[0]) if args else ""
        if "logged_" not in template_name:
            super().add_message(request, level, *args, **kwargs)

    def authentication_failed(self, request: HttpRequest, **credentials: Any) -> None:
        # Only a known name is kept, because people type their password into the wrong field.
        name = User.normalize_username(credentials.get("username", ""))
        _record_refusal(
            request, name if User.objects.filter(username=name).exists() else None, "password"
        )

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        # Every spelling of a name, under every host name, shares one count.
        name = User.normalize_username(credentials.get("username", ""))
        # A new password or a reset starts a new count, so that an admin can let someone back in.
        version = User.objects.filter(username=name).values_list("password", "session_epoch")
        return f"{name} {version.first()}"


class ProviderAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    """Signing in through an OpenID Connect provider."""

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def on_authentication_error(
        self,
        request: HttpRequest,
        provider: object,
        *,
        exception: Exception | None = None,
        **_: Any,
    ) -> None:
        """Log why a provider's answer was refused, such as a token from another issuer."""
        if exception:
            cause = exception.__cause__ or exception
            logger.warning("A sign-in through the OpenID provider failed: %s", cause)

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """Let a known identity in, or tie a new one to the user whose name it vouches for.

        Anyone else is refused. The user gets the groups and roles that their claims map to.
        """
        # Otherwise whoever is signed in could tie a further identity to themselves.
        sociallogin.state["process"] = "login"
        documents = sociallogin.account.extra_data
        userinfo, id_token = documents.get("userinfo", {}), documents.get("id_token", {})
        if userinfo and id_token.get("sub") != userinfo.get("sub"):
            id_token = {}
        name = _vouched_name(userinfo, id_token)
        context: dict[str, object] = {"name": name}
        try:
            with transaction.atomic():
                if user := _find_or_link(request, sociallogin, name):
                    provider_groups.apply(user, id_token | userinfo)
                    # Signing in saves this object, which must not bring the old groups back.
                    sociallogin.user.refresh_from_db()
                    return
        except provider_groups.Unusable as error:
            logger.error("A sign-in through the OpenID provider was refused. %s", error)
            context["has_unknown_groups"] = True
        _record_refusal(request, name or None, "provider")
        raise ImmediateHttpResponse(render(request, "accounts/refused.html", context, status=403))


def _find_or_link(request: HttpRequest, sociallogin: SocialLogin, name: str) -> User | None:
    """Lock and return the active user whom the identity is tied to, or can be tied to now."""
    active = User.objects.select_for_update(no_key=True).filter(is_active=True)
    if sociallogin.is_existing:
        return active.filter(pk=sociallogin.user.pk).first()
    user = active.filter(username=name).first()
    # An address may pass to someone new, and their id at the provider is another.
    if user is None or SocialAccount.objects.filter(user=user).exists():
        return None
    sociallogin.user = user
    sociallogin.save(request, connect=True)
    _record("user.linked", request, user, subject=sociallogin.account.uid)
    return user


def through_provider(request: HttpRequest, provider_id: str) -> HttpResponse:
    """Send the browser to the provider, or show a page that says that it does not answer."""
    try:
        response: HttpResponse = oidc.login(request, provider_id)
    except RequestException as error:
        logger.warning("The OpenID provider does not answer: %s", error)
        return render(request, "accounts/refused.html", {"is_down": True}, status=502)
    return response


def sign_in_first_admin(request: HttpRequest, admin: User) -> None:
    """Sign in the admin that the setup link has just made. allauth has no part in that."""
    login(request, admin)
    _record("user.signed_in", request, admin, by="setup link")


@receiver(list(ACTION_BY_SIGNAL))
def _record_signal(signal: Any, request: HttpRequest, user: User, **kwargs: Any) -> None:
    # Recovery codes come and go with TOTP, and allauth signals each of the two.
    is_recovery_codes = getattr(kwargs.get("authenticator"), "type", "") == "recovery_codes"
    if is_recovery_codes and signal is not mfa_signals.authenticator_reset:
        return
    body = {}
    if signal is signals.user_logged_in:
        body["by"] = "provider" if kwargs.get("sociallogin") else "password"
    _record(ACTION_BY_SIGNAL[signal], request, user, **body)


@receiver(mfa_signals.authentication_failed)
def _record_wrong_code(request: HttpRequest, user: User, **_: Any) -> None:
    _record_refusal(request, user.username, "code")


def _vouched_name(userinfo: Claims, id_token: Claims) -> str:
    """Return the name that the provider vouches for, or "" if it vouches for none.

    Userinfo is asked first. Some providers, such as Microsoft Entra, say more in the ID token.
    """
    claim = settings.AGENTOPS_OIDC_CLAIM
    if claim == "email":
        name = _verified_email(userinfo, id_token)
    elif claim == "preferred_username" and _is_entra_guest(id_token):
        # It is the guest's name in another directory, which this tenant does not control.
        name = None
    else:
        name = userinfo.get(claim) or id_token.get(claim)
    return User.normalize_username(str(name or ""))


def _verified_email(userinfo: Claims, id_token: Claims) -> object:
    # The address comes from the same document as its proof, because the two may differ.
    for claims in (userinfo, id_token):
        # In Entra an address can be set to anything. xms_edov says that its domain is verified.
        proof = claims.get("email_verified", claims.get("xms_edov"))
        if proof is not None:
            return claims.get("email") if str(proof).lower() in ("true", "1") else None
    return None


def _is_entra_guest(id_token: Claims) -> bool:
    """Entra names the tenant in `tid`, and in `idp` whoever else has authenticated the person."""
    return "tid" in id_token and id_token.get("idp", id_token["iss"]) != id_token["iss"]


@transaction.atomic
def _record(action: str, request: HttpRequest, user: User, **body: str) -> None:
    trail.append(action, Actor(user.username, "console"), body | _client_address(request))


@transaction.atomic
def _record_refusal(request: HttpRequest, name: str | None, by: str) -> None:
    trail.append(
        "user.sign_in_refused", SYSTEM, {"user": name, "by": by} | _client_address(request)
    )


def _client_address(request: HttpRequest) -> dict[str, str]:
    return {"address": request.META.get("REMOTE_ADDR", "")}
