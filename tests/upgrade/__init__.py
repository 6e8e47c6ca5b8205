"""Upgrading from the released version to the code in this checkout.

`python -m tests.upgrade` runs these checks. `make test` does not, because installing takes minutes.

1. `conftest.py` installs the release from git, in an environment of its own.
2. `before.py` fills an installation of it with finished and waiting work, and stops it.
3. Today's code starts on that home, and afterwards on a new home restored from its backup.
4. `after.py` does what the waiting work needs, and `check_upgrading.py` judges the outcome.

Both versions are used only through commands, the HTTP API, pages and the client. So the checks
hold however the modules and tables change.
"""

RELEASE = "9c87a68eebec3aad4911d4c5ae03316f93513872"
