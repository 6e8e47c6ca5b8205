"""An app that imports another Django project's models is pointed to hosted tools."""

import sys

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from agentops import cli
from agentops.commands.app_loading import load_apps

MODEL = "from django.db import models\n\nclass Order(models.Model):\n    "


@pytest.mark.parametrize("body", ["pass", "class Meta: app_label = 'orders'"])
def test_it_is_refused_with_or_without_an_app_label(tmp_path, settings, monkeypatch, body):
    (tmp_path / "their_models.py").write_text(MODEL + body)
    (tmp_path / "their_app.py").write_text("import their_models")
    monkeypatch.syspath_prepend(tmp_path)
    settings.AGENTOPS_APPS = ["their_app"]
    try:
        with pytest.raises(ImproperlyConfigured, match="Declare hosted tools instead"):
            load_apps()
    finally:
        apps.all_models.pop("orders", None)
        for name in ("their_app", "their_models"):
            sys.modules.pop(name, None)


def test_another_projects_settings_are_not_ignored_in_silence(monkeypatch, capsys):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    monkeypatch.setattr(sys, "argv", ["agentops", "--help"])
    cli.main()
    assert "DJANGO_SETTINGS_MODULE=shop.settings is ignored" in capsys.readouterr().err
