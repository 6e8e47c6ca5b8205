"""The addresses of the console's pages. They are public: people bookmark and share them."""

from django.urls import include, path, register_converter
from django.urls.converters import IntConverter

from agentops.console.views import (
    alerts,
    approvals,
    audit_proof,
    audit_search,
    batches,
    bulk,
    catalogue,
    controls,
    debugging,
    deputies,
    files,
    inbox,
    language,
    overview,
    people,
    policy,
    setup,
    start,
    task_actions,
    tasks,
    team_switcher,
)


class EventIdConverter(IntConverter):
    """A forged event may have a negative id, and the pages that list it must still link to it."""

    regex = "-?[0-9]+"


register_converter(EventIdConverter, "event_id")

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("frame/", overview.frame, name="frame"),
    path("approvals/", inbox.inbox, name="inbox"),
    path("approvals/reject/", bulk.reject_approvals, name="reject-many"),
    path("approvals/<uuid:id>/", approvals.detail, name="approval"),
    path("approvals/<uuid:id>/marks/", batches.mark, name="mark-lines"),
    path("approvals/<uuid:id>/stop/", batches.stop, name="stop-batch"),
    path("approvals/<uuid:id>/lines.csv", batches.download, name="batch-csv"),
    path("tasks/", tasks.index, name="tasks"),
    path("tasks/act/", bulk.act_on_tasks, name="act-on-many"),
    path("tasks/rerun/", bulk.rerun_waiting, name="rerun-waiting"),
    path("tasks/new/", start.start_workflow, name="start"),
    path("tasks/new/plan/", start.start_plan, name="start-plan"),
    path("tasks/<uuid:id>/", tasks.detail, name="task"),
    path("tasks/<uuid:id>/act/", task_actions.act, name="act"),
    path("tasks/<uuid:id>/compare/", debugging.compare, name="compare"),
    path("tasks/<uuid:id>/steps/<int:position>/", tasks.step, name="step"),
    path("tasks/<uuid:id>/steps/<int:position>/again/", debugging.run_again, name="run-again"),
    path("tasks/<uuid:id>/steps/<int:position>/request/", debugging.model_request, name="sent"),
    path("files/<str:sha256>/<str:name>", files.file, name="file"),
    path("catalogue/", catalogue.catalogue, name="catalogue"),
    path("catalogue/schedules/<str:name>/", catalogue.schedule, name="schedule"),
    path("controls/", controls.controls, name="controls"),
    path("controls/trip/", controls.trip, name="trip"),
    path("controls/release/", controls.release, name="release"),
    path("controls/breaker/", controls.breaker, name="breaker"),
    path("controls/alerts/", alerts.index, name="alerts"),
    path("controls/alerts/<int:id>/", alerts.acknowledge, name="acknowledge"),
    path("controls/notifications/", controls.notifications, name="notifications"),
    path("controls/policy/", policy.policy, name="policy"),
    path("controls/policy/<int:number>/", policy.policy, name="policy"),
    path("controls/policy/edit/", policy.edit, name="edit-policy"),
    path("audit/", audit_search.actions, name="audit"),
    path("audit/actions/<event_id:id>/", audit_proof.action, name="action"),
    path("audit/events/", audit_search.events, name="events"),
    path("audit/events/<event_id:id>/", audit_proof.event, name="event"),
    path("audit/tasks/<uuid:id>/", audit_proof.evidence, name="evidence"),
    path("audit/export/", audit_search.download, name="export"),
    path("audit/verify/", audit_proof.verify, name="verify"),
    path("people/", people.index, name="people"),
    path("people/<int:id>/", people.person, name="person"),
    path("people/<int:id>/deputy/", deputies.deputy_of, name="deputy-of"),
    path("account/deputy/", deputies.own_deputy, name="deputy"),
    path("account/language/", language.choose, name="language"),
    path("team/", team_switcher.switch, name="switch-team"),
    path("", include("agentops.accounts.urls")),
    path("setup/<str:code>/", setup.setup, name="setup"),
]
