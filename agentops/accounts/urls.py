"""Only these of allauth's pages exist. There is none for signing up, or for a reset by email."""

from allauth.account import views
from allauth.socialaccount import views as social
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.urls import include, path
from django.views.generic import RedirectView

from agentops.accounts import sign_in

urlpatterns = [
    path("sign-in/", views.login, name="account_login"),
    path("sign-out/", views.logout, name="account_logout"),
    path("sign-in/inactive/", views.account_inactive, name="account_inactive"),
    path("sign-in/cancelled/", social.login_cancelled, name="socialaccount_login_cancelled"),
    path("sign-in/<slug:provider_id>/", sign_in.through_provider, name="openid_connect_login"),
    path("sign-in/<slug:provider_id>/callback/", oidc.callback, name="openid_connect_callback"),
    path("account/confirm/", views.reauthenticate, name="account_reauthenticate"),
    path("account/password/", views.password_change, name="account_change_password"),
    path("account/2fa/", include("allauth.mfa.urls")),
    # Where the page for changing a password sends a user who has none.
    path("account/", RedirectView.as_view(pattern_name="mfa_index"), name="account_set_password"),
]
