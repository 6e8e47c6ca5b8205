"""Who may decide is written in Python for one request, and in SQL for a list of them."""

from itertools import product

from approvals import requests
from approvals.checkers import Checker, RefusalCode, checkable_by, why_not
from approvals.kinds import Kind
from approvals.models import Approval
from approvals.subjects import ReleaseSubject
from approvals.terms import Stage, Terms
from audit.actors import SERVER

MAKER, VOTER, OTHER = 1, 2, 3


def asked(kind, group=""):
    terms = Terms(stages=(Stage(group, count=2),))
    draft = requests.Draft("Decide", ReleaseSubject("why", "halt"), [], [MAKER], terms)
    approval = requests.create(kind, draft)
    approval.voters = [VOTER]
    approval.save()
    return approval


def test_python_and_sql_agree_on_who_may_decide(db):
    # A question has no stages, so it never waits for a group.
    approvals = [asked(kind) for kind in Kind] + [asked(Kind.CALL, "finance")]
    people = product([MAKER, VOTER, OTHER], [[], ["reviewer"], ["operator"]], [[], ["finance"]])
    for id, roles, groups in people:
        checker = Checker(id, roles, groups, SERVER)
        allowed = {approval for approval in approvals if why_not(approval, checker) is None}
        assert set(Approval.objects.filter(checkable_by(checker))) == allowed, checker


def test_each_refusal_has_its_own_code(db):
    approval = asked(Kind.CALL, "finance")

    def code(id, roles):
        return why_not(approval, Checker(id, roles, [], SERVER)).code

    assert code(MAKER, ["reviewer"]) == RefusalCode.IS_MAKER
    assert code(OTHER, []) == RefusalCode.LACKS_ROLE
    assert code(VOTER, ["reviewer"]) == RefusalCode.HAS_VOTED
    assert code(OTHER, ["reviewer"]) == RefusalCode.NOT_IN_GROUP
