"""What is not a plain function works as a tool, hook or workflow, or is refused clearly."""

from functools import partial, wraps

import pytest

from agentops import InvalidArguments, Run, Tool, Workflow, tool, workflow
from agentops.sdk.errors import DefinitionError
from tests.driving import begin, run, start, start_calling


class Billing:
    def __init__(self, region="eu"):
        self.region = region

    def close(self, customer: str = "all") -> tuple[str, str]:
        return self.region, customer

    def __call__(self, customer: str = "all") -> tuple[str, str]:
        return self.region, customer

    @classmethod
    def close_in_europe(cls, customer: str = "all") -> tuple[str, str]:
        return "eu", customer

    def flow(self, run: Run, customer: str) -> str:
        return f"{self.region} {customer}"


def close(region: str, customer: str = "all") -> tuple[str, str]:
    """Close a customer's invoices."""
    return region, customer


def close_with(customer: str, *, billing: Billing) -> tuple[str, str]:
    return billing.close(customer)


def logged(fn):
    @wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


WORKING = {
    "bound_method": Billing().close,
    "class_method": Billing.close_in_europe,
    "object": Billing(),
    "partial": partial(close, "eu"),
    "partial_with_a_client": partial(close_with, billing=Billing()),
    "decorated": logged(Billing().close),
}


@pytest.mark.parametrize("kind", WORKING)
def test_a_callable_gets_its_arguments_and_keeps_its_result(db, kind):
    declared = tool(WORKING[kind], name=f"close_by_{kind}", category="internal")
    task = run(begin(lambda run: declared("C-17") == ("eu", "C-17")))
    assert task.result is True


def test_a_partial_is_described_by_its_function():
    assert Tool(partial(close, "eu"), name="close").__doc__ == "Close a customer's invoices."


def test_what_a_partial_has_fixed_cannot_be_given():
    declared = Tool(partial(lambda **options: None, region="eu"), name="close")
    with pytest.raises(InvalidArguments, match="no argument 'region'"):
        declared.signature.input({"region": "us"})


@pytest.mark.parametrize("declare", [tool, workflow, Tool(close).check, Tool(close).compensate])
def test_a_method_is_refused_in_its_class(declare):
    with pytest.raises(DefinitionError, match="method of one object"):

        class Desk:
            @declare
            def close_invoices(self, customer: str = "all"): ...


@pytest.mark.parametrize("declare", [tool, workflow, Tool(close).check])
def test_a_class_method_is_refused_in_its_class(declare):
    with pytest.raises(DefinitionError, match="method of one object"):
        declare(vars(Billing)["close_in_europe"])


def test_a_method_with_another_word_for_self_is_refused_on_an_object():
    class Desk:
        @Tool
        def close_invoices(this, customer: str = "all"): ...

    with pytest.raises(DefinitionError, match="method of one object"):
        Desk().close_invoices("C-17")


def test_a_class_may_hold_tools_that_take_no_object():
    class Desk:
        @Tool
        def typed(customer: str): ...

        @Tool
        def untyped(customer): ...

    assert isinstance(Desk().typed, Tool)
    assert isinstance(Desk.untyped, Tool)


@pytest.mark.parametrize(
    "bound_to", [lambda region: Billing(region).close, Billing, partial(partial, close)]
)
def test_two_objects_cannot_share_a_name(request, bound_to):
    name = f"close_{request.node.callspec.indices['bound_to']}"
    tool(bound_to("eu"), name=name)
    with pytest.raises(DefinitionError, match="another name="):
        tool(bound_to("us"), name=name)


def positional(fn):
    return wraps(fn)(lambda *args: fn(*args))


class Pages:
    def __call__(self):
        yield


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: tool(partial(close, "eu")), "Give it one with name="),
        (lambda: workflow(Billing()), "Give it one with name="),
        (lambda: tool("close"), "Expected a function"),
        (lambda: tool(Tool(close)), "already a tool"),
        (lambda: Tool(close).check(Tool(close)), "already a tool"),
        (lambda: tool(positional(close)), "passed by name"),
        (lambda: tool(min), "cannot be read"),
        (lambda: tool(Pages(), name="pages"), "cannot yield"),
        (lambda: Tool(close).check(Pages()), "cannot yield"),
    ],
)
def test_what_cannot_work_is_refused_with_advice(declare, cause):
    with pytest.raises(DefinitionError, match=cause):
        declare()


def test_an_async_object_is_no_workflow():
    class Waits:
        async def __call__(self, run): ...

    with pytest.raises(DefinitionError, match="plain def"):
        Workflow(Waits(), name="waits")


def test_a_bound_method_is_a_workflow(db):
    flow = workflow(Billing("us").flow, name="bound_flow")
    assert run(start(flow, customer="C-17")).result == "us C-17"


def test_a_partial_is_a_check(db):
    declared = tool(close, name="close_if_allowed", category="internal")
    declared.check(partial(lambda allowed, customer: customer in allowed, ["C-17"]))
    task = run(start_calling(declared, region="eu", customer="C-18"))
    assert "does not hold" in task.error
