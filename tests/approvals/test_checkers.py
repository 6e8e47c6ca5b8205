"""Who may decide is written in Python for one request, and in SQL for a list of them."""

from itertools import product

from approvals import requests
from approvals.checkers import Checker, RefusalCode, checkable_by, why_not
from approvals.kinds import Kind
from approvals.models import TERMS_FIELDS, VOTE_FIELDS, Approval
from approvals.subjects import ReleaseSubject
from approvals.terms import Stage, Terms
from audit.actors import SERVER
from audit.visibility import Visibility

MAKER, VOTER, OTHER, ABSENT = 1, 2, 3, 4
# The kinds that may wait for a group.
GROUPED = [Kind.CALL, Kind.BATCH]


def asked(kind, group="", team="", voted_for=()):
    terms = Terms(stages=(Stage(group, count=2),))
    draft = requests.Draft("Decide", ReleaseSubject("why", "halt"), [], [MAKER], terms)
    approval = requests.create(kind, draft, team=team)
    approval.voters, approval.voted_for = [VOTER], list(voted_for)
    approval.save()
    if approval.is_batch:
        approval.tranches.create(**{n: getattr(approval, n) for n in (*TERMS_FIELDS, *VOTE_FIELDS)})
    return approval


def test_python_and_sql_agree_on_who_may_decide(db):
    # A question has no stages, so it never waits for a group.
    approvals = [asked(kind) for kind in Kind] + [asked(kind, "finance") for kind in GROUPED]
    people = product([MAKER, VOTER, OTHER], [[], ["reviewer"], ["operator"]], [[], ["finance"]])
    for id, roles, groups in people:
        checker = Checker(id, roles, groups, SERVER)
        allowed = {approval for approval in approvals if why_not(approval, checker) is None}
        assert set(Approval.objects.filter(checkable_by(checker))) == allowed, checker


def test_python_and_sql_agree_about_teams_and_deputies(db):
    cases = product(Kind, ["", "payables"], [[], [ABSENT]])
    approvals = [asked(kind, "", team, voted_for) for kind, team, voted_for in cases]
    approvals += [asked(kind, "finance", team) for kind in GROUPED for team in ("", "payables")]
    access = list(product([[], ["finance"]], [Visibility.of(), Visibility.of("payables")]))
    absent = [
        [Checker(id, ["reviewer"], groups, SERVER, teams)]
        for id, (groups, teams) in product([MAKER, VOTER, ABSENT], access[1:])
    ]
    ties = [(each, None) for each in absent] + [([], id) for id in (MAKER, VOTER, ABSENT, None)]
    for id, (groups, teams), (stands_in_for, deputy) in product([MAKER, OTHER], access, ties):
        checker = Checker(
            id, ["reviewer", "operator"], groups, SERVER, teams, stands_in_for, deputy
        )
        allowed = {approval.pk for approval in approvals if why_not(approval, checker) is None}
        found = Approval.objects.filter(checkable_by(checker)).values_list("pk", flat=True)
        assert set(found) == allowed, checker


def test_each_refusal_has_its_own_code(db):
    approval = asked(Kind.CALL, "finance")

    def code(id, roles):
        return why_not(approval, Checker(id, roles, [], SERVER)).code

    assert code(MAKER, ["reviewer"]) == RefusalCode.IS_MAKER
    assert code(OTHER, []) == RefusalCode.LACKS_ROLE
    assert code(VOTER, ["reviewer"]) == RefusalCode.HAS_VOTED
    assert code(OTHER, ["reviewer"]) == RefusalCode.NOT_IN_GROUP
