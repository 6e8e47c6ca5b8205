import jsonschema
import pytest


def test_the_document_describes_a_call_and_its_refusals(api):
    document = api.agent.get("/openapi.json").json()
    listed = document["paths"]["/api/v1/calls"]["post"]["responses"]
    for who, tool, status in [(api.agent, "a", 201), (api.agent, "", 422), (api.auditor, "a", 403)]:
        response = who.post("/calls", {"tool": tool})
        assert response.status_code == status
        kind = response["Content-Type"].partition(";")[0]
        schema = listed[str(status)]["content"][kind]["schema"]
        # A call that is pending would fit an approval's statuses too.
        body = response.json() | ({"status": "ready"} if status == 201 else {})
        jsonschema.validate(body, schema | {"components": document["components"]})


@pytest.mark.parametrize(
    ("method", "path", "operation_id"),
    [
        ("get", "/tasks", "agentops_api_tasks_list_tasks"),
        ("post", "/tasks/{id}/cancel", "agentops_api_operating_cancel_task"),
        ("get", "/tools", "agentops_api_catalogue_list_tools"),
        ("get", "/schedules", "agentops_api_catalogue_list_schedules"),
        ("get", "/policy", "agentops_api_controls_get_policy"),
        ("get", "/limits", "agentops_api_controls_list_limits"),
        ("get", "/breakers", "agentops_api_controls_list_breakers"),
    ],
)
def test_a_route_keeps_its_published_operation_id(api, method, path, operation_id):
    paths = api.agent.get("/openapi.json").json()["paths"]
    assert paths[f"/api/v1{path}"][method]["operationId"] == operation_id
