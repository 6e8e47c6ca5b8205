"""A check of new passwords, in place of one of Django's."""

from django.contrib.auth.password_validation import UserAttributeSimilarityValidator
from django.utils.translation import gettext


class UnlikeUsernameValidator(UserAttributeSimilarityValidator):
    """Django's own message names the model's field, which is "username" in every language."""

    def get_error_message(self) -> str:
        return gettext("The password is too similar to the username.")
