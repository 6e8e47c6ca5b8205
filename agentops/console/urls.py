from django.contrib.auth.views import LogoutView
from django.urls import path

from agentops.console.views import (
    accounts,
    approvals,
    audit,
    catalogue,
    controls,
    inbox,
    operating,
    overview,
    policy,
    start,
    tasks,
)

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("approvals/", inbox.inbox, name="inbox"),
    path("approvals/<uuid:id>/", approvals.detail, name="approval"),
    path("tasks/", tasks.index, name="tasks"),
    path("tasks/new/", start.start, name="start"),
    path("tasks/<uuid:id>/", tasks.detail, name="task"),
    path("tasks/<uuid:id>/act/", operating.act, name="act"),
    path("catalogue/", catalogue.catalogue, name="catalogue"),
    path("catalogue/schedules/<str:name>/", catalogue.schedule, name="schedule"),
    path("controls/", controls.controls, name="controls"),
    path("controls/trip/", controls.trip, name="trip"),
    path("controls/release/", controls.release, name="release"),
    path("controls/breaker/", controls.breaker, name="breaker"),
    path("controls/notifications/", controls.notifications, name="notifications"),
    path("controls/policy/", policy.policy, name="policy"),
    path("controls/policy/<int:number>/", policy.policy, name="policy"),
    path("controls/policy/edit/", policy.edit, name="edit-policy"),
    path("audit/", audit.search, name="audit"),
    path("sign-in/", accounts.SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("setup/<str:code>/", accounts.setup, name="setup"),
]
