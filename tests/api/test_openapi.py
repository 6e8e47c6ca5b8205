import jsonschema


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
