import random
import shutil
import subprocess

import pytest

from agentops.guards.coding import shell
from agentops.guards.coding.patterns import CommandPattern

READS = r"""
git status
git status -sb --porcelain=v2 -uall
git --no-pager log --oneline -5 -n 3 --format='%h %s' main..HEAD -- src/*.py
git diff --stat HEAD~1 HEAD^ 'a b' && git show HEAD@{1}:README.md
git branch -avv; git branch --list 'fix/*'; git tag -l "v*"; git remote -v
git status 2>&1 | head -n 20
ls -la ~/code 2>/dev/null || true
grep -rn "def main$" . --include='*.py' | sort -u | uniq -c | wc -l
rg -n -g '*.ts' 'a|b;c$(d)' src
find . -type f -name \*.py -mtime -2 -not -path './.git/*'
sed -n '1,80p' café.txt
"git" 'status' # a comment; rm x
cat .claude/settings.json
git branch --merged main; echo "---"; git stash show -p; git reflog -5; git config --get user.name
"""
OTHERS = r"""
git status && rm -rf .
git status || rm x
git status; rm x
git status | sh
git status |& sh
git status & rm x
git status &
git status $(rm x)
git status `rm x`
git status "$(rm x)"
git status "`rm x`"
git status <(rm x)
git status >(rm x)
git status > x
git status >> x
git status 2> x
git status &> x
git status >& x
git status >| x
git status <> x
git status >/dev/null x > y
git log >/dev/null --output=x
git status >/dev/nullx
> x git status
cat < x
cat <<< x
(git status)
{ git status; }
! git status
if true; then rm x; fi
ls() { rm x; }; ls
GIT_PAGER=sh git log
PATH=.; git status
export PATH=.; git status
git log $OPTION
git log "${x:=--output=y}"
git log $'--output=x'
git log $((x))
git log {--output=x,HEAD}
git log *
git log ""*
git log --out*
git log ?-output=x
git log [-]-output=x
git log ~-
ls =sh
ls a*(e:rm:)
git log --output=x
git log --output x
git log --outp=x
git log "--output=x"
git log \--output=x
git log --out""put=x
git log -n --output=x
git log -- --output=x
git diff --ext-diff
git show --textconv
git grep -O x
git grep -nOsh x
git -c core.fsmonitor=sh status
git -C /tmp status
git --exec-path=. status
git --no-pager -c a=b status
git statusx
"git status"
git branch new
git branch -D main
git branch -aD main
git branch -l -d main
git branch --sort --list new
git branch --format=x new
git tag v1
git remote add a b
git remote -v update
git stash
git config a.b c
git push
git reflog expire --all
git config --get a --unset
git branch --merged -D main
git cat-file --filters HEAD:a
echo 'a\' '; rm x #'
./git status
/tmp/ls
env git status
sudo ls
sh -c ls
ls | xargs rm
cd /tmp && git status
find . -delete
find . -exec rm '{}' ';'
find . -fprint x
sort -o x y
sort -uo x y
sort --compress-program=sh y
uniq a b
rg --pre sh x
rg -z x
sed -i s/a/b/ x
sed -n '1w x' y
sed -n 1p -i x
ls \ #; rm x
ls 'unclosed
# only a comment
"""
WITH_LINE_BREAKS = [
    "git status\nrm x",
    "ls\n\\rm x",
    "ls\n\\\nrm x",
    "ls # a\\\nrm x",
    "ls\rrm x",
    "ls \0",
    "git log --out\\\nput=x",
    "cat <<E\n$(rm x)\nE",
    "ls\N{NO-BREAK SPACE}x",
    "ls " + "a" * 10_000,
    "(" * 4000 + "ls" + ")" * 4000,
]


def is_allowed(line, pattern="read-only"):
    parsed = shell.parse(line)
    return not parsed.obstacle and all(map(CommandPattern(pattern).allows, parsed.commands))


@pytest.mark.parametrize("line", [*READS.strip().split("\n"), "ls\n\npwd\n", "git \\\n  status"])
def test_a_line_that_only_reads_is_allowed(line):
    assert is_allowed(line)


@pytest.mark.parametrize(
    ("folder", "line", "allowed"),
    [
        ("/repo", "cd /repo && git status", True),
        ("/repo", "git -C /repo status", True),
        ("/repo", "git -C /repo/vendor status", False),
        ("/repo", "git -C /repo -c core.pager=sh log", False),
        ("/repo", "cd /repo/vendor && git status", False),
        ("/repo", "cd /repo > x && ls", False),
        ("C:\\repo", "echo a\\; rm src", False),
    ],
)
def test_a_line_is_read_in_its_folder(folder, line, allowed):
    parsed, reads = shell.parse_in(folder, line), CommandPattern("read-only")
    assert (not parsed.obstacle and all(map(reads.allows, parsed.commands))) is allowed


def test_a_line_that_may_do_more_is_not():
    lines = [*OTHERS.strip().split("\n"), *WITH_LINE_BREAKS, "", None, ["ls"]]
    assert [line for line in lines if is_allowed(line)] == []


@pytest.mark.parametrize(
    ("pattern", "line", "allowed"),
    [
        ("git status", "git status --short", True),
        ("git status", "git log", False),
        ("git log *", "git log --output=x", False),
        ("npm test", "npm  'test'", True),
        ("npm test", "npm test --script-shell=x", False),
        ("npm test", "npm test more", False),
        ("pytest [-x] *", "pytest -x tests/a.py", True),
        ("pytest [-x] *", "pytest --basetemp=/ tests", False),
    ],
)
def test_a_pattern_allows_only_what_it_names(pattern, line, allowed):
    assert is_allowed(line, pattern) is allowed


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("git push", True),
        ("ls && /usr/bin/git -C x push --force", True),
        ("echo $(g'i't push) > x", True),
        ("sudo -u a sh -c 'ls;git push'", True),
        ("echo git push", False),
        ("git pull", False),
    ],
)
def test_a_pattern_is_found_wherever_it_is_in_a_line(line, found):
    assert any(map(CommandPattern("git push").is_found_in, shell.parse(line).commands)) is found


def test_bash_reads_a_plain_line_as_we_do(tmp_path):
    """With no PATH and these few letters, no program can run. Bash prints each command instead."""
    pieces = [*"aabb1     \n\t;'\"\\#=-,~@{}$!^%&", " && ", "\\\n", "\\ ", "'a b'", " 2>&1", "é"]
    chance = random.Random(1)
    lines = {"a" + "".join(chance.choices(pieces, k=chance.randint(1, 9))) for _ in range(6000)}
    plain = {line: parsed for line in sorted(lines) if not (parsed := shell.parse(line)).obstacle}
    script = r"""
        HOME='~' PATH=/nonexistent
        command_not_found_handle() { printf '%s\1' "$@"; printf '\2'; }
        while IFS= read -r -d '' line; do eval "$line" </dev/null; printf '\0'; done
    """
    # Bash takes a command that starts with % for the name of a job.
    plain = {
        line: each
        for line, each in plain.items()
        if all(c[0].text[:1] != "%" for c in each.commands)
    }
    sent = "".join(f"{line}\0" for line in plain).encode()
    done = subprocess.run(
        [shutil.which("bash"), "-c", script], input=sent, capture_output=True, cwd=tmp_path
    )
    ours = {
        line: "".join("".join(f"{w.text}\1" for w in command) + "\2" for command in parsed.commands)
        for line, parsed in plain.items()
    }
    assert len(ours) > 300
    assert dict(zip(plain, done.stdout.decode().split("\0")[:-1], strict=True)) == ours
