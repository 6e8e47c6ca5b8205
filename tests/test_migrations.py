from django.core.management import call_command


def test_the_models_need_no_new_migration(db, capsys):
    call_command("makemigrations", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out
