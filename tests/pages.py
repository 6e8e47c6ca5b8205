"""Reads the console's pages, and fills in their forms, as a browser without scripts would."""

from urllib.parse import urljoin

from bs4 import BeautifulSoup
from django.urls import URLResolver, get_resolver

from tests.driving import pending


class Page:
    def __init__(self, client, response):
        self.client, self.response, self.status = client, response, response.status_code
        # Only this parser closes a cell or a list item where a browser does.
        self.html = BeautifulSoup(response.text, "html5lib")
        query = response.request["QUERY_STRING"]
        self.address = response.request["PATH_INFO"] + (f"?{query}" if query else "")

    def words(self, selector="main"):
        """The text of all that the selector finds, with single spaces."""
        texts = (each.get_text(" ") for each in self.html.select(selector))
        return " ".join(" ".join(texts).split())

    def has(self, selector):
        return self.html.select_one(selector) is not None

    def call_states(self, selector="main"):
        found = self.html.select(f"{selector} [data-call-state]")
        return [each["data-call-state"] for each in found]

    def link(self, selector):
        return urljoin(self.address, self.html.select_one(selector)["href"])

    def values(self, form="main form[method=post]"):
        """What the form would send as it stands."""
        values, element = {}, self.html.select_one(form)
        outside = self.html.select(f"input[type=hidden][form='{element.get('id')}']")
        for field in [*element.select("input[name], textarea, select"), *outside]:
            if field.name == "textarea":
                values[field["name"]] = field.text.replace("\n", "\r\n")
            elif field.name == "select":
                option = field.select_one("[selected]") or field.option
                values[field["name"]] = option.get("value", option.text)
            elif field.get("type") not in ("radio", "checkbox") or field.has_attr("checked"):
                values[field["name"]] = field.get("value", "")
        return values

    def send(self, typed=None, form="main form[method=post]", **more):
        """Send every field, with these changes, and return the page that it leads to."""
        address = urljoin(self.address, self.html.select_one(form).get("action", ""))
        data = self.values(form) | (typed or {}) | more
        referrer = {"Referer": f"http://testserver{self.address}"}
        return Page(self.client, self.client.post(address, data, follow=True, headers=referrer))

    def accept(self, **more):
        """Tick that a warning has been read, and send the form again."""
        return self.send(accept=self.html.select_one("[name=accept]")["value"], **more)

    def error_beside(self, name):
        field = self.html.find(attrs={"name": name}).find_parent(class_="field")
        return " ".join(field.select_one(".field-error").text.split())


def open_page(client, address):
    return Page(client, client.get(address))


def open_request(client, task):
    return open_page(client, f"/approvals/{pending(task).pk}/")


def open_task(client, task):
    return open_page(client, f"/tasks/{task.pk}/")


def patterns(resolver=None, prefix=""):
    """The pattern of every address that Django serves."""
    for each in (resolver or get_resolver()).url_patterns:
        path = prefix + str(each.pattern)
        yield from patterns(each, path) if isinstance(each, URLResolver) else [path]
